package engine_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

// autoOverStore has two slots of its own, and a limit in the store that denies a cost of over 100.
func autoOverStore(t *testing.T, store *recorder) *scene {
	store.features |= engine.FeatureUsed | engine.FeatureBatch
	p := onePlan(weighted("tokens", "100/s"))
	p.Global = rules{rule("busy", "in-flight auto min=2 max=2")}
	return newScene(t, p, engine.WithStore(store))
}

func (s *scene) ownSlotsInUse() int {
	s.t.Helper()
	all, err := s.Usage(s.t.Context(), "acme")
	require.NoError(s.t, err)
	return int(all[0].Used)
}

func TestAutoLimitIsNeverSentToTheStore(t *testing.T) {
	store := new(recorder)
	s := autoOverStore(t, store)
	first, second := s.take(acme(1)), s.take(acme(1))
	require.True(t, first.Allowed && second.Allowed)

	shed := s.take(acme(1))
	assert.Equal(t, engine.Overloaded, shed.Reason())
	assert.Equal(t, "busy", shed.Name)
	assert.False(t, s.peek(acme(1)).Allowed)
	ok := []bool{true}
	require.NoError(t, s.PeekBatch(t.Context(), []engine.Request{acme(1)}, ok))
	assert.False(t, ok[0])
	require.NoError(t, s.Finish(t.Context(), &first))
	assert.Len(t, store.calls, 2, "shedding and finishing need no round trip")
	assert.Equal(t, 1, s.ownSlotsInUse())

	assert.Equal(t, "tokens", s.take(acme(101)).Name)
	assert.Equal(t, 1, s.ownSlotsInUse(), "the store's denial gives the slot back")
	require.NoError(t, s.Cancel(t.Context(), &second))
	assert.Equal(t, 0, s.ownSlotsInUse())

	before := s.take(acme(1))
	s.pass(time.Millisecond)
	require.NoError(t, s.Reset(t.Context(), acme(1), "busy"))
	require.True(t, s.take(acme(1)).Allowed)
	require.NoError(t, s.Finish(t.Context(), &before))
	assert.Equal(t, 1, s.ownSlotsInUse(), "a grant from before the Reset frees no newer slot")
	for _, call := range store.calls {
		require.Len(t, call.Checks, 1)
		assert.Equal(t, "tokens", call.Checks[0].Name)
	}
}

// This store counts no replicas, so its FallbackShare denies.
func TestAutoLimitHoldsWholeInAnOutage(t *testing.T) {
	for fallback, want := range map[engine.Fallback]int{engine.FallbackDeny: 0, engine.FallbackAllow: 2, engine.FallbackLocal: 2, engine.FallbackShare: 0} {
		store := &recorder{down: true, fallback: fallback, replicas: 4}
		s := autoOverStore(t, store)
		var grants []engine.Result
		for range 5 {
			if res := s.take(acme(1)); res.Allowed {
				grants = append(grants, res)
			}
		}
		assert.Len(t, grants, want, fallback)
		store.down = false
		assert.Equal(t, want, s.ownSlotsInUse(), fallback)
		for i := range grants {
			require.NoError(t, s.Finish(t.Context(), &grants[i]))
		}
		assert.Equal(t, 0, s.ownSlotsInUse(), fallback)
	}
}
