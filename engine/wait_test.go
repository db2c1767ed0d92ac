package engine_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

// inBubble runs f on the default clock, which synctest moves.
func inBubble(t *testing.T, p *engine.Policy, f func(t *testing.T, s *scene, start time.Time)) {
	synctest.Test(t, func(t *testing.T) {
		e, err := engine.New(p, engine.WithMaxKeys(1))
		require.NoError(t, err)
		f(t, &scene{Engine: e, t: t}, time.Now())
	})
}

func TestWaitSleepsForTheSlowestLimit(t *testing.T) {
	inBubble(t, onePlan(rule("fast", "1/s"), rule("slow", "fixed-window 2/m")), func(t *testing.T, s *scene, start time.Time) {
		for _, want := range []time.Duration{0, time.Second, time.Minute} {
			res, err := s.Wait(t.Context(), acme(1))
			require.NoError(t, err)
			assert.True(t, res.Allowed)
			assert.Equal(t, want, time.Since(start))
		}
		assert.EqualValues(t, 3, s.Stats().Plans[0].Allowed)
		assert.Zero(t, s.Stats().Plans[0].Denied)
	})
}

func TestWaitFailsAtOnce(t *testing.T) {
	p := &engine.Policy{Plans: plans{"free": {weighted("n", "1/10s"), perSubject("user", "9/h")}}, Tenants: tenants{"acme": {Plan: "free"}}}
	inBubble(t, p, func(t *testing.T, s *scene, start time.Time) {
		_, err := s.Wait(cancelled(t), acme(1))
		require.ErrorIs(t, err, context.Canceled)
		s.allow(acme(1))
		_, err = s.Wait(t.Context(), acme(2))
		require.ErrorIs(t, err, weir.ErrTooCostly)
		_, err = s.Wait(t.Context(), engine.Request{Tenant: "unknown"})
		require.ErrorIs(t, err, weir.ErrLimited)
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		_, err = s.Wait(ctx, acme(1))
		require.ErrorIs(t, err, weir.ErrLimited)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Zero(t, time.Since(start))

		time.Sleep(10 * time.Second)
		_, err = s.Wait(t.Context(), user("one too many"))
		require.ErrorIs(t, err, weir.ErrTableFull)
		s.allow(acme(1))
	})
}

func TestWaitBooksNothingAhead(t *testing.T) {
	inBubble(t, onePlan(weighted("n", "1/s burst=5")), func(t *testing.T, s *scene, start time.Time) {
		s.allow(acme(5))
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() {
			_, err := s.Wait(ctx, acme(5))
			done <- err
		}()
		time.Sleep(2 * time.Second)
		s.allow(acme(1))
		cancel()
		require.ErrorIs(t, <-done, context.Canceled)
		assert.Equal(t, 2*time.Second, time.Since(start))
		s.left(1)
	})
}

func TestFinishWakesAWaiterForItsSlot(t *testing.T) {
	inBubble(t, onePlan(rule("busy", "in-flight 1")), func(t *testing.T, s *scene, start time.Time) {
		held := s.allow(acme(1))
		time.AfterFunc(250*time.Millisecond, func() { assert.NoError(t, s.Finish(t.Context(), held)) })
		res, err := s.Wait(t.Context(), acme(1))
		require.NoError(t, err)
		assert.Equal(t, 250*time.Millisecond, time.Since(start))
		s.left(0)
		require.NoError(t, s.Finish(t.Context(), &res))
		s.left(1)
	})
}
