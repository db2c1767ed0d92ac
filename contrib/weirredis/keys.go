package weirredis

import (
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"slices"
	"strconv"
	"sync"

	"github.com/weir/weir/engine"
)

// The hash tag of a tenant is never empty and holds no brace, so its keys share a
// Cluster slot. Escaping also keeps a tenant, an ID, a subject and labels from running together.
const globalTag = "g"

func tenantTag(tenant string) string { return "t" + url.QueryEscape(tenant) }

const (
	// maxPart is the longest tag, subject or label value that a key holds as text, once escaped.
	maxPart = 128
	// pagesSuffix makes the name of a sliding log's second key.
	pagesSuffix = ":#pages"
	// booksSuffix makes the name of the second key of a limit with keep.
	booksSuffix = ":#books"
)

// keyList is a script's arguments, up to its last key.
type keyList struct {
	args []any
	// long has each long subject or label once. A former key has {#1} in place of the first, and so on.
	long []any
}

// add adds c's keys: the former ones, which it counts, then its own, and then a second one if it has that.
//
// A key keeps its name from layout 1, and is shared with older releases, unless that name
// has a plan or a long part in it, or the key is a sliding log.
//
// A long tenant's first key is always a former one. So a Ring or a proxy, which goes by the
// first key's tag, finds the server that has the tenant's former keys.
func (keys *keyList) add(prefix, tag, subject string, c *engine.Check, k kind) (formers int) {
	if c.Scope == engine.ScopeGlobal {
		tag = globalTag
	}
	// The subject and labels, as layouts 1 and 2 write them.
	var whole, short string
	add := func(part string) {
		part = url.QueryEscape(part)
		short += ":" + shorten(part)
		whole += ":" + keys.standIn(part)
	}
	if c.Scope == engine.ScopeSubject {
		add(subject)
	}
	for _, value := range c.Labels {
		add(value)
	}
	addOld := func(id string) { keys.args = append(keys.args, prefix+":1:{"+tag+"}:"+id+whole) }

	for _, id := range c.Former {
		addOld(id)
	}
	formers = len(c.Former)
	hadPlan := c.Scope != engine.ScopeGlobal && whole != ""
	hashed := len(tag) > maxPart || short != whole
	if !hadPlan || formers == 0 && hashed {
		addOld(c.ID)
		if k != log && !hashed {
			if c.Keep {
				keys.args = append(keys.args, nameInLayout2(prefix, tag, c.ID, short)+booksSuffix)
			}
			return formers
		}
		formers++
	}

	name := nameInLayout2(prefix, tag, c.ID, short)
	keys.args = append(keys.args, name)
	if k == log {
		keys.args = append(keys.args, name+pagesSuffix)
	} else if c.Keep {
		keys.args = append(keys.args, name+booksSuffix)
	}
	return formers
}

// nameInLayout2 names a key. Each of its parts is shortened, and follows a colon.
func nameInLayout2(prefix, tag, id, parts string) string {
	if len(tag) > maxPart {
		return prefix + ":2:{" + shortTag(tag) + "}" + shorten(tag) + ":" + id + parts
	}
	return prefix + ":2:{" + tag + "}:" + id + parts
}

// standIn returns what is sent for a part of a former key.
func (keys *keyList) standIn(part string) string {
	if len(part) <= maxPart {
		return part
	}
	if !slices.Contains(keys.long, any(part)) {
		keys.long = append(keys.long, part)
	}
	return "{#" + strconv.Itoa(slices.Index(keys.long, any(part))+1) + "}"
}

// recordKey names the record of this Store's script number n, which runs where tag lives.
func (s *Store) recordKey(tag string, n uint64) string {
	var digits [16]byte
	return s.prefix + ":r:{" + shortTag(tag) + "}" + s.id + ":" + string(strconv.AppendUint(digits[:0], n, 36))
}

// shortTag returns tag, or if that is long a number with the same slot.
func shortTag(tag string) string {
	if len(tag) <= maxPart {
		return tag
	}
	return strconv.Itoa(int(slotTags()[slot(tag)]))
}

// shorten hashes a long part. No escaped text has a #.
func shorten(part string) string {
	if len(part) <= maxPart {
		return part
	}
	sum := sha256.Sum256([]byte(part))
	return "#" + hex.EncodeToString(sum[:])
}

const slotCount = 16384

// slot returns a tag's Cluster slot: its CRC-16/XMODEM, modulo slotCount.
func slot(tag string) int {
	var crc uint16
	for i := range len(tag) {
		crc ^= uint16(tag[i]) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
	}
	return int(crc % slotCount)
}

// slotTags has, for each slot, the least positive number that is a tag of it. That stands in for
// a long tenant's tag, so that one script can reach both its keys and its former ones.
var slotTags = sync.OnceValue(func() *[slotCount]int32 {
	var tags [slotCount]int32
	for n, found := int32(1), 0; found < slotCount; n++ {
		if i := slot(strconv.Itoa(int(n))); tags[i] == 0 {
			tags[i] = n
			found++
		}
	}
	return &tags
})
