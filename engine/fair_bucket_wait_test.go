package engine_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testing/fairsim"
)

// waitInTurn has each of s's tenants call Wait from so many goroutines, and judges what they get.
func (l *lobby) waitInTurn(s *fairsim.Scenario, callers ...int) fairsim.Outcome {
	ctx := during(l.t, s.Length)
	grants := make([][]*atomic.Int64, len(callers))
	for i, count := range callers {
		for range count {
			grants[i] = append(grants[i], l.repeat(ctx, s.Request(i), true))
		}
	}
	time.Sleep(s.Warm)
	for _, all := range grants {
		for _, g := range all {
			g.Store(0)
		}
	}
	l.all.Wait()
	asked, got := make([]float64, len(callers)), make([]float64, len(callers))
	for i, all := range grants {
		asked[i] = 1e18
		for _, g := range all {
			got[i] += float64(g.Load() * s.Request(i).Cost)
		}
	}
	return s.Judge(asked, got)
}

func TestFairWaitersGetTheirShares(t *testing.T) {
	s := sharing(20*time.Second, []fairsim.Tenant{{Cost: 5}, {Cost: 5}, {Cost: 5, Weight: 3}, {Cost: 20}})
	inLobby(t, s.Policy(true), func(t *testing.T, l *lobby) { requireShares(t, s, l.waitInTurn(s, 50, 1, 2, 10)) })
}

func TestAFairWaiterNearTheBurstIsNotStarved(t *testing.T) {
	s := sharing(100*time.Second, []fairsim.Tenant{{Cost: 900}, {Cost: 20}})
	inLobby(t, s.Policy(true), func(t *testing.T, l *lobby) {
		o := l.waitInTurn(s, 3, 3)
		t.Log(describeShares(o), o.Got)
		assert.Greater(t, o.Got[0], 0.7*o.Owed[0])
		assert.Greater(t, o.Got[1], 0.98*o.Owed[1], "bookings have taken the other's share")
	})
}

func TestAQuietWaiterPassesAFloodersLine(t *testing.T) {
	p, of := contended()
	inLobby(t, p, func(t *testing.T, l *lobby) {
		ctx := during(t, 3*time.Second)
		for range 50 {
			l.repeat(ctx, of(0, 10), true)
			l.repeat(ctx, of(3, 900), true) // a later class, which must not book
		}
		for range 20 {
			time.Sleep(100 * milli)
			start := time.Now()
			_, err := l.Wait(ctx, of(1, 5))
			require.NoError(t, err)
			assert.Zero(t, time.Since(start))
		}
	})
}

func TestFairWaitersAreServedInOrderOfTag(t *testing.T) {
	p, of := contended()
	inLobby(t, p, func(t *testing.T, l *lobby) {
		for tenant, had := range []int64{1000, 300, 10} {
			_, err := l.Charge(t.Context(), of(tenant, had))
			require.NoError(t, err)
		}
		for tenant := range 3 {
			l.join(fairsim.ID(tenant), of(tenant, 50))
		}
		l.all.Wait()
		for i, tenant := range []int{2, 1, 0} {
			assert.Regexp(t, "^"+fairsim.ID(tenant)+` \d`, l.ended[i])
		}
	})
}

func TestAGuessedWaitDoesNotFailAWaiterEarly(t *testing.T) {
	p, of := contended()
	inLobby(t, p, func(t *testing.T, l *lobby) {
		res := l.allow(of(0, 900))
		require.Greater(t, l.peek(of(0, 1)).RetryAfter, 10*milli)
		ctx, cancel := context.WithTimeout(t.Context(), 10*milli)
		defer cancel()
		_, err := l.Wait(ctx, of(1, 500))
		require.ErrorIs(t, err, weir.ErrLimited, "the bucket's own wait is known")
		l.joinUntil(ctx, "waiter", of(0, 1))
		require.NoError(t, l.Cancel(ctx, res))
		l.expect("waiter 0s")
	})
}
