// The race detector drops tickets from their pool.
//go:build !race

package engine_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestGuardedSlotsAllocateNothing(t *testing.T) {
	s := newScene(t, busyPolicy("in-flight auto", true))
	ctx := t.Context()
	assert.Zero(t, testing.AllocsPerRun(500, func() {
		res, _ := s.Take(ctx, acme(0))
		s.pass(time.Millisecond)
		_ = s.Finish(ctx, &res)
	}))
}
