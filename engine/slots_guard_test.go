package engine_test

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/stream"
)

// busyPolicy has one global limit, "busy".
func busyPolicy(limit string, fair bool) *engine.Policy {
	p := onePlan()
	p.Global = rules{{Name: "busy", Limit: limit, Fair: fair}}
	return p
}

// fillSlots takes slots for acme until it is denied.
func (s *scene) fillSlots() (held []*engine.Result) {
	for {
		res := s.take(engine.Request{Tenant: "acme"})
		if !res.Allowed {
			return held
		}
		held = append(held, &res)
	}
}

func (s *scene) cancelAll(held []*engine.Result) {
	for _, res := range held {
		require.NoError(s.t, s.Cancel(s.t.Context(), res))
	}
}

func (s *scene) presentCap() int64 {
	usage, err := s.Usage(s.t.Context(), "acme")
	require.NoError(s.t, err)
	return usage[0].Quota
}

// acmeShare is what one tenant may hold of 100 slots, beside another that holds one.
const acmeShare = 95

func TestFairSlotsKeepSomeFreeOnlyWhileTenantsCompete(t *testing.T) {
	s := newScene(t, busyPolicy("in-flight 100", true))
	held := s.fillSlots()
	require.Len(t, held, 100)
	require.False(t, s.peek(engine.Request{Tenant: "other"}).Allowed)
	s.cancelAll(held[99:])
	s.allow(acme(0)) // a Peek does not compete

	s = newScene(t, busyPolicy("in-flight 100", true))
	other := s.allow(engine.Request{Tenant: "other"})
	require.Len(t, s.fillSlots(), acmeShare)
	assert.Equal(t, engine.Limited, s.deny(acme(0), "busy", 100*time.Millisecond).Reason())
	s.cancelAll([]*engine.Result{other, s.allow(engine.Request{Tenant: "other"})})
	s.pass(10 * time.Second)
	assert.Len(t, s.fillSlots(), 100-acmeShare)
}

func TestFairSlotsAreForgottenByReset(t *testing.T) {
	s := newScene(t, busyPolicy("in-flight 100", true))
	before := s.fillSlots()
	require.NoError(t, s.Reset(t.Context(), acme(0), "busy"))
	s.allow(engine.Request{Tenant: "other"})
	require.Len(t, s.fillSlots(), acmeShare)
	s.cancelAll(before)
	assert.Empty(t, s.fillSlots(), "the old grants must not come off the new count")
}

func TestFairSlotsAreKeptByReload(t *testing.T) {
	s := newScene(t, busyPolicy("in-flight 90", true))
	before := s.fillSlots()
	require.NoError(t, s.Reload(busyPolicy("in-flight 100", true)))
	s.allow(engine.Request{Tenant: "other"})
	require.Len(t, s.fillSlots(), acmeShare-90)
	s.cancelAll(before)
	assert.Len(t, s.fillSlots(), 90)
}

func TestFairSlotsCountRestoredGrants(t *testing.T) {
	snapshot := engine.WithSnapshot(filepath.Join(t.TempDir(), "usage"), time.Hour)
	s := newScene(t, busyPolicy("in-flight 100", true), snapshot)
	var ids []string
	for _, res := range s.fillSlots()[:90] {
		id, err := s.Detach(t.Context(), res, time.Hour, engine.KeepCharge)
		require.NoError(t, err)
		ids = append(ids, id)
	}
	require.NoError(t, s.Close())

	s = newScene(t, busyPolicy("in-flight 100", true), snapshot)
	s.allow(engine.Request{Tenant: "other"})
	require.Len(t, s.fillSlots(), acmeShare-90)
	for _, id := range ids {
		res, err := s.Attach(t.Context(), id)
		require.NoError(t, err)
		require.NoError(t, s.Finish(t.Context(), &res))
	}
	assert.Len(t, s.fillSlots(), 90)
}

func TestShadowFairSlotsCountOnlyWhatTheyWouldGrant(t *testing.T) {
	p := busyPolicy("in-flight 100", true)
	p.Global[0].Shadow = true
	s := newScene(t, p)
	s.allow(engine.Request{Tenant: "other"})
	for range 2 {
		var held []*engine.Result
		for i := range 120 {
			held = append(held, s.allow(acme(0)))
			require.Equal(t, i >= acmeShare, held[i].Shadow == "busy", i)
		}
		s.cancelAll(held)
	}
}

func TestAutoShowsItsPresentCap(t *testing.T) {
	s := newScene(t, busyPolicy("in-flight auto", false))
	s.left(100)
	require.Len(t, s.fillSlots(), 100)
	denial := s.deny(acme(0), "busy", 100*time.Millisecond)
	assert.Equal(t, engine.Overloaded, denial.Reason())
	assert.EqualValues(t, 100, denial.Quota)

	want := []engine.Usage{{Name: "busy", Quota: 100, Used: 100}}
	usage, err := s.Usage(t.Context(), "acme")
	require.NoError(t, err)
	assert.Equal(t, want, usage)
	usage, err = s.Inspect(t.Context(), acme(0))
	require.NoError(t, err)
	assert.Equal(t, want, usage)
	var entries []engine.Entry
	for entry, err := range s.Usages(t.Context(), engine.Filter{}) {
		require.NoError(t, err)
		entries = append(entries, entry)
	}
	assert.Equal(t, []engine.Entry{{Name: "busy", Used: 100, Quota: 100}}, entries)
}

func TestWhatGivesAutoASample(t *testing.T) {
	expired, cancel := context.WithDeadline(t.Context(), time.Time{})
	defer cancel()
	finish := func(ctx context.Context) func(*scene, *engine.Result) error {
		return func(s *scene, res *engine.Result) error { return s.Finish(ctx, res) }
	}
	for name, tt := range map[string]struct {
		end   func(*scene, *engine.Result) error
		moves int64
	}{
		"Finish":  {finish(t.Context()), +1},
		"timeout": {finish(expired), -1},
		"stream":  {finish(stream.Mark(t.Context())), 0},
		"Cancel":  {func(s *scene, res *engine.Result) error { return s.Cancel(t.Context(), res) }, 0},
		"detached": {func(s *scene, res *engine.Result) error {
			id, err := s.Detach(t.Context(), res, time.Hour, engine.KeepCharge)
			require.NoError(t, err)
			attached, err := s.Attach(t.Context(), id)
			require.NoError(t, err)
			return s.Finish(t.Context(), &attached)
		}, 0},
	} {
		s := newScene(t, busyPolicy("in-flight auto", false))
		for range 5 {
			var held []*engine.Result
			for range 50 {
				held = append(held, s.allow(acme(0)))
			}
			s.pass(50 * time.Millisecond)
			for _, res := range held {
				require.NoError(t, tt.end(s, res))
			}
		}
		assert.Equal(t, tt.moves, min(max(s.presentCap()-100, -1), 1), name)
	}
}

func TestStreamsCannotShutAnAutoLimitForEver(t *testing.T) {
	s := newScene(t, busyPolicy("in-flight auto max=101", false))
	require.Len(t, s.fillSlots(), 100)
	for _, want := range []int{1, 0} {
		s.pass(2 * time.Second)
		s.deny(acme(0), "busy", 100*time.Millisecond)
		assert.Len(t, s.fillSlots(), want)
	}
}

// interruptingClock runs a function inside the next call that reads it. A Take has then loaded its
// words, and has not charged them yet.
type interruptingClock struct{ next atomic.Pointer[func()] }

func (c *interruptingClock) Now() time.Time {
	if f := c.next.Swap(nil); f != nil {
		(*f)()
	}
	return time.Unix(1e9, 0)
}

func TestATakeThatLosesTheLastSlotOfTheCapIsUndone(t *testing.T) {
	var clock interruptingClock
	e, err := engine.New(busyPolicy("in-flight auto", true), engine.WithClock(&clock))
	require.NoError(t, err)
	s := &scene{Engine: e, t: t}
	held := s.fillSlots()
	s.cancelAll(held[99:])
	rival := func() { held[99] = s.allow(acme(0)) }
	clock.next.Store(&rival)
	assert.Equal(t, engine.Overloaded, s.deny(acme(0), "busy", 100*time.Millisecond).Reason())

	s.cancelAll(held)
	s.left(100)
	s.allow(engine.Request{Tenant: "other"})
	assert.Len(t, s.fillSlots(), acmeShare)
}

// With the clock stopped the cap cannot move, so racing callers must stay within what it has left.
func TestRacesNeverPassThePresentCap(t *testing.T) {
	for _, fair := range []bool{false, true} {
		s := newScene(t, busyPolicy("in-flight auto", fair))
		base := s.fillSlots()
		s.cancelAll(base[97:])
		assert.LessOrEqual(t, raceForSlots(s, 1, 0), int64(3))
		// Charges that were undone have left nothing behind.
		s.cancelAll(base[:97])
		s.left(100)
		s.allow(engine.Request{Tenant: "other"})
		if fair {
			assert.Len(t, s.fillSlots(), acmeShare)
		}
	}
}

func TestRacesNeverPassTheMaxOfAMovingCap(t *testing.T) {
	for _, limit := range []string{"in-flight 4", "in-flight auto max=4"} {
		s := newScene(t, busyPolicy(limit, true))
		assert.LessOrEqual(t, raceForSlots(s, 3, time.Millisecond), int64(4))
		usage, err := s.Usage(t.Context(), "acme")
		require.NoError(t, err)
		assert.Zero(t, usage[0].Used)
	}
}

// raceForSlots has goroutines take and finish for some tenants, the first of which is acme. Each try
// moves the clock by step. It returns the most slots that they held at once.
func raceForSlots(s *scene, tenants int, step time.Duration) int64 {
	var held atomic.Int64
	var peaks [16]int64
	var wg sync.WaitGroup
	for i := range peaks {
		r := acme(0)
		if i%tenants > 0 {
			r.Tenant = fmt.Sprint("tenant", i%tenants)
		}
		wg.Go(func() {
			for range 1000 {
				s.pass(step)
				res, err := s.Take(s.t.Context(), r)
				assert.NoError(s.t, err)
				if res.Allowed {
					peaks[i] = max(peaks[i], held.Add(1))
					runtime.Gosched()
					held.Add(-1)
					assert.NoError(s.t, s.Finish(s.t.Context(), &res))
				}
			}
		})
	}
	wg.Wait()
	peak := slices.Max(peaks[:])
	require.Positive(s.t, peak)
	return peak
}
