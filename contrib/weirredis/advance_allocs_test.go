//go:build !race

package weirredis_test

import (
	"testing"

	"github.com/weir/weir/engine"
)

func TestATakeFromBlocksDoesNotAllocate(t *testing.T) {
	const runs = 50
	p := plan(t, "name: a, limit: 1000000000/h", "name: b, limit: sliding-window 1000000000/h", "name: c, limit: calendar 1000000000/day")
	p.Global = []engine.Rule{{Name: "site", Limit: "fixed-window 1000000000/h"}}
	e := newDrawer(t, p, newClock(), withStore(t, oneServer(t)))
	ctx := t.Context()
	// A run is short, so that one soon falls within a block and between two draws, which allocate.
	eventually(t, "blocks grant a whole run with no allocation", func() bool {
		e.now.pass(blockHold / 20)
		local, granted := e.Stats().Local, 0
		allocs := testing.AllocsPerRun(runs, func() {
			if res, err := e.Take(ctx, acme); err == nil && res.Allowed {
				granted++
			}
		})
		return granted == runs+1 && e.Stats().Local-local == runs+1 && allocs == 0
	})
}
