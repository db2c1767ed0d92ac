package engine_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

func TestAnOldRefundLeavesNewerChargesAlone(t *testing.T) {
	s := newScene(t, onePlan(weighted("tokens", "10000/m")))
	var grants []*engine.Result
	for range 5 {
		grants = append(grants, s.allow(acme(10_000)))
		s.pass(time.Minute)
	}
	s.allow(acme(10_000))
	for _, res := range grants {
		require.NoError(t, s.Settle(t.Context(), res, 0))
		s.left(0)
	}
}

func TestARouteCountsAsSentAndAsCleaned(t *testing.T) {
	var r rules
	for i := range 16 {
		for _, route := range []string{"/search", "/books"} {
			r = append(r, engine.Rule{Name: fmt.Sprint(route, i), Limit: "calendar 10/day", Routes: []string{route}, Weighted: i >= 12})
		}
	}
	s := newScene(t, onePlan(r...))
	res := s.allow(engine.Request{Tenant: "acme", Route: "/search/../books", Cost: 5})
	require.NoError(t, s.Settle(t.Context(), res, 3))
	s.allow(engine.Request{Tenant: "acme", Route: "//search"})
	s.allow(engine.Request{Tenant: "acme", Route: "/search/.."})
	var want []int64
	for i := range 16 {
		used := int64(1 + i/12*2)
		want = append(want, 8-used, 10-used)
	}
	s.left(want...)
}

// sleeper is the system's clock on a machine that sleeps: its wall reading moves, and its
// monotonic one does not.
type sleeper struct {
	start        time.Time
	awake, slept time.Duration
}

func (c *sleeper) Now() time.Time {
	t := c.start.Add(c.awake)
	// Package time cannot make such a value. Its first word has the seconds from bit 30.
	*(*int64)(unsafe.Pointer(&t)) += int64(c.slept/time.Second) << 30
	return t
}

func TestCalendarsAndSnapshotsFollowTheWallClock(t *testing.T) {
	now := time.Now()
	clock := &sleeper{start: now.Add(now.Truncate(day).Add(time.Hour).Sub(now))}
	open := func() *scene {
		e, err := engine.New(onePlan(rule("day", "calendar 10/day"), rule("rate", "100/2400h")),
			engine.WithClock(clock), engine.WithSnapshot(filepath.Join(filepath.Dir(t.TempDir()), "usage"), 0), engine.JournalOnlyInSync())
		require.NoError(t, err)
		return &scene{Engine: e, t: t}
	}
	s := open()
	require.Equal(t, 10, s.granted(acme(1), 11))

	clock.awake, clock.slept = time.Second, day
	require.Equal(t, day, clock.Now().Round(0).Sub(clock.start)-clock.Now().Sub(clock.start))
	require.Equal(t, 10, s.granted(acme(1), 11))
	s.deny(acme(1), "day", 23*time.Hour-time.Second)
	s.left(0, 80)

	clock.awake, clock.slept = time.Minute, 0
	s.deny(acme(1), "day", 47*time.Hour-time.Minute)

	clock.slept = day
	require.NoError(t, s.Close())
	s = open()
	s.left(0, 80)
	require.NoError(t, s.Close())
}

// deadStore always fails, and falls back on an eighth of each limit.
type deadStore struct{}

func (deadStore) Do(_ context.Context, call *engine.Call) error {
	if call.Replicas, call.Fallback = 8, engine.FallbackLocal; call.Op == engine.OpValidate {
		return nil
	}
	return errors.New("down")
}

func TestACostOverTheLocalSharePassesAtItsRate(t *testing.T) {
	for _, algorithm := range []string{"token-bucket", "leaky-bucket", "fixed-window", "sliding-window", "sliding-log"} {
		for _, cost := range []int64{100, 600} {
			s := newScene(t, onePlan(weighted("tokens", algorithm+" 600/m")), engine.WithStore(deadStore{}))
			s.deny(acme(601), "tokens", weir.Never)
			units := int64(0)
			for range 80 * 6 {
				if res := s.take(acme(cost)); res.Allowed {
					units += cost
				} else {
					require.LessOrEqual(t, res.RetryAfter, 8*time.Minute)
				}
				s.pass(10 * time.Second)
			}
			require.EqualValues(t, 80*600/8, units, "%s at %d", algorithm, cost)
			s.allow(engine.Request{Tenant: "other", Cost: cost})
		}
	}
}
