package weirhttp

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// precedence says whose values stand where only one limit can be described. The
// others come from stacked middleware, or from a server behind a proxy.
type precedence uint8

const (
	tighter precedence = iota // the fewest units left, and then the longest wait
	ours                      // this limit has denied the request
	theirs                    // something further in has
)

// merge adds f to h, so that no X-RateLimit field, and no name in a RateLimit field,
// comes twice. h may hold f's values already.
func (f *fields) merge(h http.Header, p precedence) {
	if len(h[fieldNames[rateLimitField]])+len(h[fieldNames[policyField]]) == 0 {
		f.set(h, policyField)
		f.set(h, rateLimitField)
	} else {
		f.mergeItems(h, p)
	}
	if f[xLimitField] != "" {
		f.mergeLegacy(h, p)
	}
}

func (f *fields) mergeItems(h http.Header, p precedence) {
	own, policy := f[rateLimitField], f[policyField]
	name := itemName(own)
	sameName := func(item string) bool { return strings.EqualFold(itemName(item), name) }
	items, policies := splitItems(h[fieldNames[rateLimitField]]), splitItems(h[fieldNames[policyField]])

	best := own
	for _, item := range items {
		if item != own && sameName(item) && p.prefers(itemStanding(item), itemStanding(best)) {
			best = item
		}
	}
	if best != own {
		for _, item := range policies {
			if item != f[policyField] && sameName(item) {
				policy = item
			}
		}
	}
	h[fieldNames[rateLimitField]] = keepOnly(items, best, sameName)
	h[fieldNames[policyField]] = keepOnly(policies, policy, sameName)
}

// keepOnly returns items with keep as the only one of its name, in its place if it had one.
func keepOnly(items []string, keep string, sameName func(string) bool) []string {
	found := false
	items = slices.DeleteFunc(items, func(item string) bool {
		if item == keep && !found {
			found = true
			return false
		}
		return sameName(item)
	})
	if !found {
		items = append(items, keep)
	}
	return items
}

// mergeLegacy takes the nth values of the three fields to be of one limit.
func (f *fields) mergeLegacy(h http.Header, p precedence) {
	limits := h[fieldNames[xLimitField]]
	remainings := h[fieldNames[xRemainingField]]
	resets := h[fieldNames[xResetField]]
	best := f
	for i := range min(len(limits), len(remainings)) {
		other := &fields{xLimitField: limits[i], xRemainingField: remainings[i]}
		if len(resets) == len(remainings) {
			other[xResetField] = resets[i]
		}
		if p.prefers(other.legacyStanding(), best.legacyStanding()) {
			best = other
		}
	}
	best.set(h, xLimitField)
	best.set(h, xRemainingField)
	best.set(h, xResetField)
}

// standing is a limit's units left, and a number that grows with its wait.
type standing struct{ left, wait int64 }

func (p precedence) prefers(other, best standing) bool {
	return p == theirs || p == tighter && cmp.Or(cmp.Compare(other.left, best.left), cmp.Compare(best.wait, other.wait)) < 0
}

func (f *fields) legacyStanding() standing {
	return standing{number(f[xRemainingField], math.MaxInt64), number(f[xResetField], 0)}
}

// itemStanding reads an item of either draft.
func itemStanding(item string) standing {
	s := standing{left: math.MaxInt64}
	for parameter := range strings.SplitSeq(item[unquoted(item, ';'):], ";") {
		switch key, value, _ := strings.Cut(strings.TrimSpace(parameter), "="); key {
		case "a", "r":
			s.left = number(value, s.left)
		case "w", "t":
			s.wait = number(value, s.wait)
		}
	}
	return s
}

func number(s string, otherwise int64) int64 {
	if n, err := strconv.ParseUint(s, 10, 63); err == nil {
		return int64(n)
	}
	return otherwise
}

// itemName returns the name of an item, be it a string or a token.
func itemName(item string) string {
	return strings.TrimSuffix(strings.TrimPrefix(item[:unquoted(item, ';')], `"`), `"`)
}

// splitItems returns the items of a list field's lines, in a new slice.
func splitItems(lines []string) []string {
	items := make([]string, 0, len(lines)+1)
	for _, line := range lines {
		for line != "" {
			end := unquoted(line, ',')
			if item := strings.TrimSpace(line[:end]); item != "" {
				items = append(items, item)
			}
			line = line[min(end+1, len(line)):]
		}
	}
	return items
}

// unquoted returns the index of the first c outside a string, or len(s).
func unquoted(s string, c byte) int {
	quoted := false
	for i := 0; i < len(s); i++ {
		switch {
		case s[i] == c && !quoted:
			return i
		case s[i] == '"':
			quoted = !quoted
		case s[i] == '\\' && quoted:
			i++
		}
	}
	return len(s)
}
