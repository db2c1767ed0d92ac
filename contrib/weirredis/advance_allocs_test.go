//go:build !race

package weirredis_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/weir/weir/engine"
)

func TestATakeFromBlocksDoesNotAllocate(t *testing.T) {
	const runs = 1000
	p := plan(t, "name: a, limit: 1000000000/h", "name: b, limit: sliding-window 1000000000/h", "name: c, limit: calendar 1000000000/day")
	p.Global = []engine.Rule{{Name: "site", Limit: "fixed-window 1000000000/h"}}
	e := newDrawer(t, p, newClock(), withStore(t, oneServer(t)))
	ctx, allocs := t.Context(), 0.0
	// The average is rounded down, which leaves out the draws in the background.
	eventually(t, "blocks grant a whole run", func() bool {
		e.now.pass(blockHold / 20)
		local, granted := e.Stats().Local, 0
		allocs = testing.AllocsPerRun(runs, func() {
			if res, err := e.Take(ctx, acme); err == nil && res.Allowed {
				granted++
			}
		})
		return granted == runs+1 && e.Stats().Local-local == runs+1
	})
	assert.Zero(t, allocs)
}
