//go:build !race

package engine_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weir/weir/engine"
)

func TestKeysThatRefillBetweenCallsDoNotAllocate(t *testing.T) {
	requests := make([]engine.Request, 10_000)
	for i := range requests {
		requests[i] = engine.Request{Tenant: strconv.Itoa(i), Subject: "ann"}
	}
	s := newScene(t, onePlan(rule("rate", "100/s"), perSubject("user", "100/s"), perSubject("log", "sliding-log 1/10ms")))
	ctx := t.Context()
	denied := 0
	assert.Zero(t, testing.AllocsPerRun(2, func() {
		for _, r := range requests {
			s.pass(100 * time.Microsecond)
			if res, err := s.Take(ctx, r); err != nil || !res.Allowed {
				denied++
			}
		}
	}))
	assert.Zero(t, denied)
}

func TestIdleKeysOfAFloodNeverFillTheBound(t *testing.T) {
	s := newScene(t, onePlan(rule("rate", "100/s"), perSubject("user", "100/s")), engine.WithMaxKeys(5000))
	for i := range 60_000 {
		s.pass(30 * time.Microsecond)
		s.allow(engine.Request{Tenant: strconv.Itoa(i), Subject: "ann"})
	}
}
