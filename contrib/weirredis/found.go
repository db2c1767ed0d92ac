package weirredis

import (
	"net/url"
	"slices"
	"strings"

	"github.com/weir/weir/engine"
)

// foundKey is the name of a key, taken apart. It undoes keyList.add.
type foundKey struct {
	// id is the limit's present ID, and storedID the one in the name, which may be a former one.
	id, storedID  string
	limit, family string
	scope         engine.Scope
	labels        []string // their names, escaped
	// tag and parts, which are the subject and the labels' values, are escaped or hashed.
	tag   string
	parts []string
	// slotTag is what is in the braces. It differs from tag if that is hashed.
	slotTag string
	suffix  string // that of a second key, or empty
}

// parseKey reports false for a name that is not that of a limit's key.
func parseKey(prefix, name string) (k foundKey, ok bool) {
	rest, _ := strings.CutPrefix(name, prefix)
	if !strings.HasPrefix(rest, ":1:{") && !strings.HasPrefix(rest, ":2:{") {
		return k, false
	}
	k.slotTag, rest, _ = strings.Cut(rest[len(":1:{"):], "}")
	for _, suffix := range [...]string{pagesSuffix, booksSuffix} {
		if strings.HasSuffix(rest, suffix) {
			rest, k.suffix = strings.TrimSuffix(rest, suffix), suffix
		}
	}
	// The fields are a tenant's hash or nothing, the three of an ID, perhaps a plan, and the parts.
	fields := strings.Split(rest, ":")
	if len(fields) < 4 {
		return k, false
	}
	k.tag = k.slotTag
	if fields[0] != "" {
		k.tag = fields[0]
	}
	per := strings.Split(fields[3], ",")
	scope := slices.Index([]string{"g", "t", "s"}, per[0])
	k.scope, k.labels = engine.Scope(scope), per[1:]
	firstPart := len(fields) - len(k.labels)
	if k.scope == engine.ScopeSubject {
		firstPart--
	}
	if scope < 0 || k.tag == "" || firstPart != 4 && firstPart != 5 {
		return k, false
	}
	k.limit, k.family = fields[1], fields[2]
	if unit, paced := strings.CutPrefix(k.family, "paced/"); paced {
		k.family = "calendar/" + unit
	}
	k.id = k.limit + ":" + k.family + ":" + fields[3]
	k.storedID = strings.Join(fields[1:firstPart], ":")
	k.parts = fields[firstPart:]
	return k, true
}

func isHash(part string) bool { return strings.HasPrefix(part, "#") }

// lacksText reports whether some part is known only by its hash.
func (k *foundKey) lacksText() bool { return isHash(k.tag) || slices.ContainsFunc(k.parts, isHash) }

// textOf returns what a part stands for. A hash stays as it is.
func textOf(part string) string {
	text, err := url.QueryUnescape(part)
	if err != nil {
		return part
	}
	return text
}

func (k *foundKey) tenant() string {
	switch {
	case k.scope == engine.ScopeGlobal:
		return ""
	case isHash(k.tag):
		return k.tag
	}
	return textOf(k.tag[1:])
}

// subjectAndLabels returns the text of the parts.
func (k *foundKey) subjectAndLabels() (subject string, values []string) {
	for _, part := range k.parts {
		values = append(values, textOf(part))
	}
	if k.scope == engine.ScopeSubject {
		return values[0], values[1:]
	}
	return "", values
}

func (k *foundKey) algorithm() string {
	name, _, _ := strings.Cut(k.family, "/")
	return name
}

// name returns the name in layout 2, which is the same for all the keys that hold one usage.
func (k *foundKey) name(prefix string) string {
	var parts strings.Builder
	for _, part := range k.parts {
		parts.WriteString(":" + shorten(part))
	}
	if isHash(k.tag) {
		return prefix + ":2:{" + k.slotTag + "}" + k.tag + ":" + k.id + parts.String()
	}
	return nameInLayout2(prefix, k.tag, k.id, parts.String())
}

// isPart reports whether part, as a key has it, stands for the escaped text.
func isPart(part, escaped string) bool { return part == escaped || part == shorten(escaped) }
