package replay

import (
	"cmp"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/cmd/weir/internal/input"
)

type rowList []input.Row

func (l *rowList) Next() (row input.Row, err error) {
	if len(*l) == 0 {
		return row, io.EOF
	}
	row, *l = (*l)[0], (*l)[1:]
	return row, nil
}

func TestMergeIsAStableSortInBoundedMemory(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 2))
		window := random.Int64N(3) * 10
		m := &merger{Config: &Config{Reorder: time.Duration(window)}, result: new(Result), files: make([]file, 1+random.IntN(4))}
		var want, got []request
		for i := range m.files {
			var rows rowList
			for line, start := 0, random.Int64N(3)*300; line < 1000; line++ {
				at := start + int64(line/2) + random.Int64N(window+1)
				rows = append(rows, input.Row{Position: input.Position{Line: line}, Time: at})
				want = append(want, request{time: at, file: int32(i), line: line})
			}
			m.files[i].Source = &rows
		}
		for req, err := m.next(); err == nil; req, err = m.next() {
			got = append(got, req)
			require.LessOrEqual(t, m.order.sorted.size+len(m.order.heap), len(m.files)*int(4*window+4))
		}
		slices.SortStableFunc(want, func(a, b request) int { return cmp.Compare(a.time, b.time) })
		require.Equal(t, want, got, "seed %d", seed)
		require.Zero(t, m.result.Late)
	}
}
