package engine_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

func cancelled(t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	return ctx
}

func TestSettleActsOnce(t *testing.T) {
	for _, limit := range tenPerHour() {
		t.Run(limit, func(t *testing.T) {
			for actual, want := range map[int64]int64{0: 10, 2: 8, 5: 5, 7: 3, 50: 0} {
				s := newScene(t, onePlan(weighted("a", limit), rule("calls", limit), weighted("b", "fixed-window 100/m")))
				res := s.allow(acme(5))
				require.ErrorIs(t, s.Settle(t.Context(), res, -1), weir.ErrInvalid)
				require.NoError(t, s.Settle(cancelled(t), res, actual))
				require.NoError(t, s.Settle(t.Context(), res, 1))
				s.left(want, 9, 100-actual)
			}
		})
	}
}

func TestSettleMayLeaveADebt(t *testing.T) {
	s := newScene(t, onePlan(weighted("n", "1/s burst=10")))
	require.NoError(t, s.Settle(t.Context(), s.allow(acme(1)), 25))
	s.deny(acme(1), "n", 16*time.Second)
}

func TestRefundDoesNotReachTheNextPeriod(t *testing.T) {
	s := newScene(t, onePlan(weighted("day", "calendar 10/day"), weighted("month", "calendar 100/month")))
	res := s.allow(acme(5))
	s.pass(day)
	s.allow(acme(8))
	require.NoError(t, s.Settle(t.Context(), res, 0))
	s.left(2, 92)
}

func TestFinishActsOnce(t *testing.T) {
	s := newScene(t, onePlan(rule("busy", "in-flight 2")))
	first := s.allow(acme(1))
	s.allow(acme(1))
	s.pass(400 * day)
	assert.Equal(t, engine.Result{Name: "busy", Quota: 2, RetryAfter: 100 * time.Millisecond}, public(s.take(acme(1))))
	require.NoError(t, s.Finish(cancelled(t), first))
	require.NoError(t, s.Finish(t.Context(), first))
	s.left(1)
}

func TestWeightedInFlightHoldsItsCostUntilFinish(t *testing.T) {
	s := newScene(t, onePlan(weighted("bytes", "in-flight 10")))
	res := s.allow(acme(6))
	require.NoError(t, s.Settle(t.Context(), res, 1))
	s.left(4)
	require.NoError(t, s.Finish(t.Context(), res))
	s.left(10)
}

func TestOnlyGrantsAreSettledOrFinished(t *testing.T) {
	s := newScene(t, onePlan(weighted("n", "10/h"), rule("busy", "in-flight 3")))
	grant, peeked := s.allow(acme(6)), s.peek(acme(2))
	for _, res := range []*engine.Result{&peeked, s.deny(acme(5), "n", 6*time.Minute), {}} {
		require.NoError(t, s.Settle(t.Context(), res, 0))
		require.NoError(t, s.Finish(t.Context(), res))
	}
	require.ErrorContains(t, s.Settle(t.Context(), nil, 0), "nil")
	require.ErrorContains(t, s.Finish(t.Context(), nil), "nil")
	other := newScene(t, onePlan())
	require.ErrorContains(t, other.Settle(t.Context(), grant, 0), "another Engine")
	require.ErrorContains(t, other.Finish(t.Context(), grant), "another Engine")
	s.left(4, 2)
}

func TestSettleAndFinishAfterAChange(t *testing.T) {
	for _, limit := range tenPerHour() {
		t.Run(limit, func(t *testing.T) {
			s := newScene(t, onePlan(weighted("n", limit), rule("busy", "in-flight 2")))
			less, more := s.allow(acme(6)), s.allow(acme(2))
			require.NoError(t, s.Reload(onePlan(rule("busy", "in-flight 5"), weighted("n", strings.Replace(limit, "10", "20", 1)))))
			require.NoError(t, s.Settle(t.Context(), less, 1))
			require.NoError(t, s.Settle(t.Context(), more, 4))
			require.NoError(t, s.Finish(t.Context(), less))
			s.left(4, 15)
		})
	}
}

func TestGrantFromElsewhereIsAnError(t *testing.T) {
	s := newScene(t, onePlan(weighted("n", "10/h"), rule("busy", "in-flight 3")))
	text, err := json.Marshal(s.allow(acme(6)))
	require.NoError(t, err)
	decoded := new(engine.Result)
	require.NoError(t, json.Unmarshal(text, decoded))
	for _, res := range []*engine.Result{decoded, {Allowed: true}, newScene(t, onePlan()).allow(acme(1))} {
		require.ErrorIs(t, s.Settle(t.Context(), res, 0), weir.ErrInvalid)
		require.ErrorIs(t, s.Finish(t.Context(), res), weir.ErrInvalid)
	}
	s.left(4, 2)
}
