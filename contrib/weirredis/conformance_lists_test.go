package weirredis_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

// usages returns the whole list, sorted.
func (e replica) usages(f engine.Filter) (all []engine.Entry) {
	e.t.Helper()
	for entry, err := range e.Usages(e.t.Context(), f) {
		require.NoError(e.t, err)
		all = append(all, entry)
	}
	slices.SortFunc(all, func(a, b engine.Entry) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	return all
}

// compareLists compares the present usage, and the closed periods if any are kept.
func (h *history) compareLists() {
	var f engine.Filter
	families := slices.Concat(h.global, h.tenant)
	if h.IntN(4) == 0 {
		f.Tenant = pick(h.Rand, tenantIDs...)
	}
	if h.IntN(4) == 0 {
		families = []family{pick(h.Rand, families...)}
		f.Limit = families[0].rule.Name
	}
	h.note("list %+v", f)
	want := h.here.usages(f)
	require.Equal(h.t, want, h.there.usages(f))
	h.seen["listed"] += len(want)
	if slices.ContainsFunc(families, func(f family) bool { return f.rule.Keep }) {
		f.Closed = true
		want = h.here.usages(f)
		require.Equal(h.t, want, h.there.usages(f), "closed")
		h.seen["listed closed"] += len(want)
	}
}

// watchingClosed does something, and counts it as kind if it changes a closed period.
func (h *history) watchingClosed(kind string, do func()) {
	if !h.billing || !slices.ContainsFunc(slices.Concat(h.global, h.tenant), func(f family) bool { return f.rule.Keep }) {
		do()
		return
	}
	closed := engine.Filter{Closed: true}
	before := h.here.usages(closed)
	do()
	after := h.here.usages(closed)
	if fmt.Sprint(before) != fmt.Sprint(after) {
		h.seen[kind]++
		require.Equal(h.t, after, h.there.usages(closed), kind)
	}
}
