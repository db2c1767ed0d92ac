package weirredis_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
)

// These tests load a healthy server in ways that can look like an outage. They fail open,
// so any call that reaches the fallback shows as a grant.

// strainTime is long enough for a false outage to begin.
const strainTime = 1200 * time.Millisecond

// spentTenants are more than a test asks about, so the replica under test knows nothing of the next one.
type spentTenants struct {
	*site
	asked atomic.Int64
}

// passes charges a new tenant in full at the server, and reports whether e lets it through.
func (s *spentTenants) passes(e replica) bool {
	tenant := fmt.Sprint("spent", s.asked.Add(1))
	s.spend(tenant, 100_000)
	return e.try(engine.Request{Tenant: tenant}).Allowed
}

// stayDenied requires that e denies spent tenants while callers keep calling load.
func (s *spentTenants) stayDenied(e replica, callers int, load func(caller int)) {
	whileAnswering(s.t, s.server.Addr, func() (passed int64) {
		defer keepCalling(callers, load)()
		for end := time.Now().Add(strainTime); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
			if s.passes(e) {
				passed++
			}
		}
		return passed
	})
}

const largeWindow = "name: n, weighted: true, limit: sliding-window 100000/24h"

func TestLongSubjectsOnASlowLinkAreNoOutage(t *testing.T) {
	s := newSite(t, plan(t, "name: n, per: subject, weighted: true, limit: 10/h"))
	e := s.join(weirredis.WithFailOpen(), weirredis.WithTimeout(250*time.Millisecond))
	s.proxy.bitRate.Store(20_000_000)
	var subjects atomic.Int64
	whileAnswering(t, s.server.Addr, func() int64 {
		stop := e.flood(90, func(int) engine.Request {
			return engine.Request{Tenant: "acme", Subject: fmt.Sprint(subjects.Add(1), strings.Repeat("/", 4000)), Cost: 11}
		})
		time.Sleep(strainTime)
		return stop()
	})
}

func TestLoopsOfLargeBatchesAreNoOutage(t *testing.T) {
	s := spentTenants{site: newSite(t, plan(t, largeWindow))}
	e := s.join(weirredis.WithFailOpen(), weirredis.WithTimeout(50*time.Millisecond))
	batch := make([]engine.Request, 200)
	for i := range batch {
		batch[i].Tenant = fmt.Sprint(i)
	}
	s.stayDenied(e.replica, 32, func(int) { _ = e.PeekBatch(t.Context(), batch, make([]bool, len(batch))) })
}

func TestLargeCostsOnASlidingLogAreNoOutage(t *testing.T) {
	s := spentTenants{site: newSite(t, plan(t, "name: n, per: subject, weighted: true, limit: sliding-log 100000/h"))}
	e := s.join(weirredis.WithFailOpen(), weirredis.WithTimeout(50*time.Millisecond))
	var subjects atomic.Int64
	s.stayDenied(e.replica, 16, func(int) {
		_, _ = e.Take(t.Context(), engine.Request{Tenant: "acme", Subject: fmt.Sprint(subjects.Add(1)), Cost: 100_000})
	})
}

func TestLoopsOnASpentTenantUnderAdvancesAreNoOutage(t *testing.T) {
	s := spentTenants{site: newSite(t, plan(t, largeWindow))}
	store := withStore(t, connect(t, s.proxy.addr), weirredis.WithFailOpen(), weirredis.WithTimeout(50*time.Millisecond))
	e := newReplica(t, s.policy, store, engine.WithAdvance(0))
	t.Cleanup(func() { _ = e.Close() })
	e.recovers()
	s.spend("acme", 100_000)
	s.stayDenied(e, 50, func(int) { _, _ = e.Take(t.Context(), acme) })
}

func TestFirstHandshakesOfANewStoreAreNoOutage(t *testing.T) {
	t.Parallel()
	s := newSite(t, plan(t, largeWindow))
	s.spend("acme", 100_000)
	s.proxy.commandDelay.Store(int64(10 * time.Millisecond))
	s.proxy.delay.Store(int64(10 * time.Millisecond))
	whileAnswering(t, s.proxy.addr, func() int64 {
		e := newInstance(t, s.policy, connect(t, s.proxy.addr), weirredis.WithFailOpen(), weirredis.WithTimeout(50*time.Millisecond))
		stop := e.flood(20, func(int) engine.Request { return acme })
		eventually(t, "the server denies the tenant", func() bool { return e.try(acme).Name == "n" })
		return stop()
	})
}

func TestShortStallRefusesNothing(t *testing.T) {
	s := newSite(t, plan(t, largeWindow))
	e := s.join()
	var granted atomic.Int64
	whileAnswering(t, s.proxy.addr, func() int64 {
		var undecided atomic.Int64
		stop := keepCalling(8, func(int) {
			res, _ := e.Take(context.Background(), acme)
			if res.Allowed {
				granted.Add(1)
			}
			if !res.Allowed || res.StoreErr != nil {
				undecided.Add(1)
			}
			time.Sleep(10 * time.Millisecond)
		})
		time.Sleep(100 * time.Millisecond)
		s.proxy.set(freeze)
		time.Sleep(300 * time.Millisecond)
		s.proxy.set(none)
		time.Sleep(100 * time.Millisecond)
		stop()
		return undecided.Load()
	})
	s.holds(granted.Load(), e)
}

func TestLatePacketsLeaveOnlyTheGrantsCharged(t *testing.T) {
	s := newSite(t, plan(t, largeWindow))
	e := s.join(weirredis.WithFailClosed(), weirredis.WithTimeout(50*time.Millisecond))
	s.proxy.jitter.Store(int64(200 * time.Millisecond))
	var granted, late atomic.Int64
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for granted.Load() < 200 || late.Load() < 40 {
				res, err := e.Take(t.Context(), acme)
				assert.NoError(t, err)
				if res.Allowed {
					granted.Add(1)
				} else {
					late.Add(1)
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	callers.Wait()
	s.proxy.jitter.Store(0)
	eventually(t, "Close has paid", func() bool { return e.Close() == nil })
	s.holds(granted.Load(), e)
}
