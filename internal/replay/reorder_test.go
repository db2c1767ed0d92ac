package replay

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReorderIsAStableSortInBoundedMemory(t *testing.T) {
	const window = 20
	random := rand.New(rand.NewPCG(1, 2))
	o := reorder{window: window}
	var want, got []request
	drain := func(until int64) {
		for req, ok := o.pop(until); ok; req, ok = o.pop(until) {
			got = append(got, req)
		}
	}
	for i := range int64(5000) {
		req := request{time: i + random.Int64N(window+1), seq: i}
		want = append(want, req)
		require.LessOrEqual(t, o.push(req), o.window)
		drain(o.settled())
		require.LessOrEqual(t, len(o.heap), 2*window)
	}
	drain(endOfInput)
	slices.SortStableFunc(want, func(a, b request) int { return cmp.Compare(a.time, b.time) })
	require.Equal(t, want, got)
}
