package weirredis_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
)

// everyFault has each way in which a call can go unanswered: it may have run, run later, or never run.
var everyFault = map[string]fault{"dropped": drop, "held": hold, "frozen": freeze, "severed": sever}

// counts waits until the replicas divide a quota of 10 by n in an outage.
func (s *site) counts(n int64, replicas ...*instance) {
	for _, e := range replicas {
		eventually(s.t, "the replicas have counted each other", func() bool {
			s.proxy.set(sever)
			res := e.noticesOutage()
			s.proxy.set(none)
			e.recovers()
			return res.Remaining == 10/n-1
		})
	}
}

func TestOutagesPassAQuotaByOneShareAtMost(t *testing.T) {
	t.Parallel()
	s := newSite(t, monthly(t, "calendar 10"))
	e := s.join()
	s.counts(2, e)
	s.spend("acme", 10)

	// The replica knows nothing of acme in the first outage. Paying tells it that acme is spent.
	for _, want := range []int64{5, 0, 0} {
		s.proxy.set(freeze)
		e.noticesOutage()
		assert.Equal(t, want, e.allowed(acme, 1200))
		assert.Equal(t, want, e.Stats().Owed)
		s.proxy.set(none)
		s.holds(15, e)
		// This outage must be over before the next begins. Asking about acme would tell the replica its usage.
		eventually(t, "the store answers", func() bool {
			res, _ := e.Peek(t.Context(), engine.Request{Tenant: "unused"})
			return res.StoreErr == nil
		})
	}
}

func TestReplicasShareWhatTheyKnewToBeLeft(t *testing.T) {
	t.Parallel()
	s := newSite(t, monthly(t, "calendar 10"))
	all := []*instance{s.join(), s.join(), s.join()}
	s.counts(4, all...)
	s.spend("acme", 6)
	for _, e := range all {
		require.True(t, e.take(acme).Allowed)
	}

	s.proxy.set(freeze)
	for _, e := range all {
		e.noticesOutage()
		assert.EqualValues(t, 1, e.allowed(acme, 100))
	}
	s.proxy.set(none)
	s.holds(12, all...)
}

func TestUsedUpShareIsLimitedAndSaysWhy(t *testing.T) {
	t.Parallel()
	s := newSite(t, monthly(t, "calendar 10"))
	e := s.join()
	s.counts(2, e)
	s.proxy.set(sever)
	e.noticesOutage()
	assert.False(t, e.try(costing(6)).Allowed, "a cost above the share")
	assert.True(t, e.try(costing(5)).Allowed)

	res := e.try(acme)
	assert.Equal(t, engine.Limited, res.Reason())
	assert.Error(t, res.StoreErr)
	assert.LessOrEqual(t, res.RetryAfter.Seconds(), 1.0)
}

func TestDefaultFallbackSpendsNoPacedBudget(t *testing.T) {
	t.Parallel()
	p := monthly(t, "calendar 10")
	p.Plans["p"] = append(p.Plans["p"], engine.Rule{Name: "budget", Routes: []string{"/ad"}, Limit: "paced 1000000/month"})
	s := newSite(t, p)
	e := s.join()
	ad := engine.Request{Tenant: "acme", Route: "/ad"}
	require.True(t, e.take(ad).Allowed)
	s.proxy.set(sever)
	e.noticesOutage()
	assert.Equal(t, engine.Unavailable, e.try(ad).Reason())
	assert.True(t, e.try(acme).Allowed)
}

func TestSettlementAndGrantInAnOutageAreRecorded(t *testing.T) {
	t.Parallel()
	together(t, everyFault, func(t *testing.T, f fault) {
		s := newSite(t, monthly(t, "calendar 10000000"))
		e := s.join()
		settled, cancelled := e.take(acme), e.take(costing(7))
		s.proxy.set(f)
		require.NoError(t, e.Settle(t.Context(), &settled, 900_000))
		require.NoError(t, e.Cancel(t.Context(), &cancelled))
		e.noticesOutage()
		require.True(t, e.try(costing(500_000)).Allowed)
		s.proxy.set(none)
		s.holds(1_400_000, e)
	})
}

func TestChargeInAnOutageIsRecordedOnce(t *testing.T) {
	t.Parallel()
	together(t, everyFault, func(t *testing.T, f fault) {
		s := newSite(t, monthly(t, "calendar 100"))
		e := s.join(weirredis.WithFailClosed())
		s.proxy.set(f)
		res, err := e.Charge(t.Context(), costing(500))
		require.NoError(t, err)
		assert.Error(t, res.StoreErr)
		s.proxy.set(none)
		s.holds(500, e)
	})
}

func TestCloseSendsWhatIsOwed(t *testing.T) {
	t.Parallel()
	s := newSite(t, monthly(t, "calendar 1000"))
	e := s.join()
	s.proxy.set(sever)
	e.noticesOutage()
	require.True(t, e.try(costing(137)).Allowed)
	require.ErrorContains(t, e.Close(), "137")

	s.proxy.set(none)
	require.NoError(t, e.Close())
	assert.Equal(t, []int64{1000 - 137}, s.auditor.left())
}

func TestCreditAndResetInAnOutageFailAndAreNotQueued(t *testing.T) {
	t.Parallel()
	s := newSite(t, monthly(t, "calendar 1000"))
	e := s.join()
	e.take(costing(10))
	s.proxy.set(sever)
	e.noticesOutage()
	require.Error(t, e.Credit(t.Context(), acme, "n", 3))
	require.Error(t, e.Reset(t.Context(), acme, "n"))
	s.proxy.set(none)
	e.recovers()
	require.NoError(t, e.Close())
	s.holds(10, e)
}
