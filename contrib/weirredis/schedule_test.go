package weirredis_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
)

// saleOver has a night that summer time shortens, on March 28.
func saleOver(end string) engine.Tenant {
	return engine.Tenant{Plan: "p", Zone: "Europe/Vienna", Start: "2027-03-26", End: end, Hours: []string{"mon-fri 09:00-17:00", "sat 22:00-04:00 weight=2"}}
}

func salePolicy(rule engine.Rule) *engine.Policy {
	rule.Name = "b"
	return &engine.Policy{Costs: []string{"output"}, Plans: map[string][]engine.Rule{"p": {rule}}, Tenants: map[string]engine.Tenant{"sale": saleOver("2027-03-29")}}
}

func TestAFlightThroughDaylightSavingAndAMovedEnd(t *testing.T) {
	t.Parallel()
	clock, p := newClock(), salePolicy(engine.Rule{Limit: "paced 100/flight"})
	here, there := newReplica(t, p, engine.WithClock(clock)), newReplica(t, p, engine.WithClock(clock), withStore(t, oneServer(t)))
	h := history{t: t}
	var spent int
	// spend takes each unit as soon as it is due, up to so many in all.
	spend := func(most int) {
		for spent < most {
			want, got := here.take(engine.Request{Tenant: "sale"}), there.take(engine.Request{Tenant: "sale"})
			h.agree(want, got)
			switch {
			case got.Allowed:
				spent++
			case got.RetryAfter == weir.Never:
				return
			default:
				clock.pass(got.RetryAfter)
			}
		}
	}
	spend(80)
	clock.pass(400 * 24 * time.Hour)
	spend(200)
	assert.Equal(t, 80, spent, "the flight is over")
	require.NoError(t, here.SetTenant("sale", saleOver("2028-11-01")))
	require.NoError(t, there.SetTenant("sale", saleOver("2028-11-01")))
	spend(200)
	assert.Equal(t, 100, spent)
	assert.Equal(t, time.October, clock.Now().Month(), "the rest is spread")
}

func TestConcurrentTakesEachFindTheirSchedule(t *testing.T) {
	t.Parallel()
	p := salePolicy(engine.Rule{Limit: "paced 20/day ahead=1d"})
	p.Tenants["open"] = engine.Tenant{Plan: "p", Hours: []string{"00:00-24:00"}}
	e := newReplica(t, p, engine.WithClock(newClock()), withStore(t, oneServer(t)))
	var granted [2]atomic.Int64
	var all sync.WaitGroup
	for i := range 64 {
		all.Go(func() {
			if e.take(engine.Request{Tenant: [...]string{"sale", "open"}[i%2]}).Allowed {
				granted[i%2].Add(1)
			}
		})
	}
	all.Wait()
	assert.Zero(t, granted[0].Load())
	assert.EqualValues(t, 20, granted[1].Load())
}

func TestOutsideItsHoursALimitDeniesARequestWithoutItsCost(t *testing.T) {
	t.Parallel()
	e := newReplica(t, salePolicy(engine.Rule{Limit: "paced 100/day", Cost: "output"}), engine.WithClock(newClock()), withStore(t, oneServer(t)))
	assert.False(t, e.take(engine.Request{Tenant: "sale"}).Allowed)
}

func TestNoFallbackGrantsOutsideTheHours(t *testing.T) {
	t.Parallel()
	for i, fallback := range []weirredis.Option{weirredis.WithFailOpen(), weirredis.WithLocalFallback(1)} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			clock, client := newClock(), connect(t, oneServer(t).Options().Addr)
			e := newReplica(t, salePolicy(engine.Rule{Limit: "paced 100/flight"}), engine.WithClock(clock), withStore(t, client, fallback))
			opens := e.take(engine.Request{Tenant: "sale"}).RetryAfter
			require.NoError(t, client.Close())
			clock.pass(opens)
			res := e.try(engine.Request{Tenant: "sale"})
			require.Error(t, res.StoreErr)
			assert.True(t, res.Allowed)
			clock.pass(8 * time.Hour)
			assert.False(t, e.try(engine.Request{Tenant: "sale"}).Allowed)
		})
	}
}
