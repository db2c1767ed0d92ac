package engine_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/testenv"
)

func budget(limit string) *engine.Policy { return onePlan(weighted("b", limit)) }

func (s *scene) spent() int64 {
	s.t.Helper()
	usage, err := s.Inspect(s.t.Context(), acme(0))
	require.NoError(s.t, err)
	return usage[0].Used
}

// pacedArrivals returns the times of a real trace, as fractions of its length. It has under
// four hours, so it is stretched over a period, bursts and lulls included.
func pacedArrivals(t *testing.T) (shares []float64) {
	data, err := os.ReadFile(testenv.Data(t, "traces/nasa_19950701.tsv"))
	require.NoError(t, err)
	for _, row := range strings.Split(strings.TrimSpace(string(data)), "\n")[1:] {
		at, err := strconv.ParseFloat(strings.Split(row, "\t")[2], 64)
		require.NoError(t, err)
		shares = append(shares, at)
	}
	first, length := shares[0], shares[len(shares)-1]-shares[0]+1
	for i := range shares {
		shares[i] = (shares[i] - first) / length
	}
	return shares
}

func TestPacedPromisesOnATrace(t *testing.T) {
	const n, cost = 10_000, 25
	arrivals := pacedArrivals(t)
	for name, c := range map[string]struct {
		unit, start, zone string
		length            time.Duration
		quiet             [2]float64 // in 24ths of the period
		then              int64      // n from half way
		reload            bool
		keeps             int64 // of each grant, or -1 to cancel 19 in 20
	}{
		"whole day":         {},
		"late start":        {quiet: [2]float64{0, 7}},
		"pause":             {quiet: [2]float64{9, 15}},
		"raised by Reload":  {then: 2 * n, reload: true},
		"lowered by Reload": {then: n * 3 / 4, reload: true},
		"raised":            {then: 2 * n},
		"lowered":           {then: n * 3 / 4},
		"cancelled":         {keeps: -1},
		"late, cancelled":   {keeps: -1, quiet: [2]float64{0, 1}},
		"settled down":      {keeps: cost},
		"23 hours":          {start: "2025-03-09 05:00", zone: "America/New_York", length: 23 * time.Hour},
		"25 hours":          {start: "2025-11-02 04:00", zone: "America/New_York", length: 25 * time.Hour},
		"week":              {unit: "week", start: "2025-01-06 00:00", length: 7 * day},
		"month":             {unit: "month", start: "2025-02-01 00:00", length: 28 * day},
	} {
		t.Run(name, func(t *testing.T) {
			limit := func(n int64) string { return fmt.Sprintf("paced %d/%s", n, cmp.Or(c.unit, "day")) }
			start, length := utc(t, cmp.Or(c.start, "2025-01-01 00:00")), cmp.Or(c.length, day)
			s := newSceneAt(t, start, budget(limit(n)))
			s.set(engine.Tenant{Zone: c.zone})
			quota, used, grants := int64(n), int64(0), 0
			// The line runs from the last upset to all of the quota at the end.
			var from, base float64
			var due int64 // until then a Take would only be denied again
			for _, at := range arrivals {
				s.now.Store(start.UnixNano() + int64(at*float64(length)))
				if at*24 >= c.quiet[0] && at*24 < c.quiet[1] {
					from, base = at, float64(used)
					continue
				}
				if c.then != 0 && quota == n && at >= 0.5 {
					if quota, from, base, due = c.then, at, float64(used), 0; c.reload {
						require.NoError(t, s.Reload(budget(limit(quota))))
					} else {
						s.set(engine.Tenant{Overrides: limits{"b": limit(quota)}})
					}
				}
				for try := 0; try < 2 && s.now.Load() >= due; try++ {
					ask := int64(cost)
					if c.keeps > 0 && quota-used >= 20*cost {
						ask *= 20
					}
					res := s.take(acme(ask))
					if !res.Allowed {
						due = s.now.Load() + int64(res.RetryAfter)
						break
					}
					if grants++; c.keeps < 0 && grants%20 != 0 {
						require.NoError(t, s.Cancel(t.Context(), &res))
						continue
					}
					require.NoError(t, s.Settle(t.Context(), &res, cost))
					used += cost
					require.Equal(t, length, res.Window)
				}
				// A lull in the trace moves the line down, never up.
				if line := base + (float64(quota)-base)*(at+0.01-from)/(1-from); float64(used) > line+cost+1 {
					require.Failf(t, "ahead of the line", "%d used at %.4f of the period, where it is %.0f", used, at, line)
				}
			}
			t.Logf("delivered %d of %d", used, quota)
			require.Equal(t, used, s.spent())
			require.LessOrEqual(t, used, quota)
			require.GreaterOrEqual(t, used, quota*99/100)
		})
	}
}

func TestPacedTimeline(t *testing.T) {
	s := newScene(t, budget("paced 24/day ahead=30m"))
	s.allow(acme(2))
	res := s.deny(acme(1), "b", 90*time.Minute)
	assert.Equal(t, []any{int64(22), day, "paced"}, []any{res.Remaining, res.ResetAfter, res.Algorithm()})
	s.deny(acme(23), "b", day)
	s.deny(acme(25), "b", weir.Never)
	s.pass(90*time.Minute - 1)
	s.deny(acme(1), "b", 1)
	s.pass(1)
	s.allow(acme(22))
	s.deny(acme(1), "b", day-90*time.Minute)
	s.pass(day - 90*time.Minute)
	s.allow(acme(1))
	s.deny(acme(1), "b", 30*time.Minute)

	newScene(t, budget("paced 0/day")).deny(acme(1), "b", weir.Never)
	for limit, want := range map[string]int{"": 25, "ahead=0": 1, "ahead=1h": 101, "ahead=31d": 2400} {
		assert.Equal(t, want, newScene(t, budget("paced 2400/day "+limit)).granted(acme(1), 2500), limit)
	}
}

func TestPacedCorrections(t *testing.T) {
	s, ctx := newScene(t, budget("paced 24/day ahead=0")), t.Context()
	require.NoError(t, s.Settle(ctx, s.allow(acme(1)), 3))
	s.deny(acme(1), "b", 3*time.Hour)
	res, err := s.Charge(ctx, acme(27))
	require.NoError(t, err)
	assert.False(t, res.Allowed)
	assert.EqualValues(t, 30, s.spent())
	s.deny(acme(1), "b", day)
	require.NoError(t, s.Credit(ctx, acme(0), "b", 18))
	s.deny(acme(1), "b", 12*time.Hour)
	require.NoError(t, s.Credit(ctx, acme(0), "b", 13))
	assert.Zero(t, s.spent())
	s.allow(acme(5))
	require.NoError(t, s.Reset(ctx, acme(0), "b"))
	old := s.allow(acme(24))
	s.pass(day)
	s.allow(acme(1))
	require.NoError(t, s.Cancel(ctx, old))
	s.deny(acme(1), "b", time.Hour)
}

func TestPacedCancelNeitherGainsNorLocksOut(t *testing.T) {
	const n int64 = 1_000_000_000_000
	for _, cost := range []int64{1, n / 1000, n / 3, n/2 - 1000, n/2 - 1, n / 2} {
		s := newScene(t, budget(fmt.Sprintf("paced %d/day ahead=0", n)))
		s.allow(acme(n / 2))
		s.pass(12 * time.Hour)
		for range 100 {
			require.NoError(t, s.Cancel(t.Context(), s.allow(acme(cost))), cost)
		}
		s.allow(acme(n / 4))
		s.deny(acme(1), "b", 6*time.Hour)
	}
}

// After a late start there is room under the even line, which none of these may open at once.
func TestPacedCatchUpCannotBeHurried(t *testing.T) {
	resize := func(sizes ...int) func(*scene) {
		return func(s *scene) {
			for _, n := range sizes {
				s.set(engine.Tenant{Overrides: limits{"b": fmt.Sprintf("paced %d/day", n)}})
			}
		}
	}
	for name, upset := range map[string]func(*scene){
		"n down and back": resize(5000, 10_000),
		"n up and back":   resize(1_000_000, 10_000),
		"cancel": func(s *scene) {
			res := s.take(acme(5000))
			require.NoError(s.t, s.Cancel(s.t.Context(), &res))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, budget("paced 10000/day"))
			s.pass(12 * time.Hour)
			for range 500 {
				upset(s)
				s.take(acme(1))
			}
			assert.InDelta(t, 201, s.spent(), 1, "a hundredth of a day, at twice the even rate")
		})
	}
}

func TestPacedResumesWhenASpentBudgetIsRaised(t *testing.T) {
	s := newScene(t, budget("paced 10/day ahead=0"))
	s.allow(acme(10))
	require.NoError(t, s.Reload(budget("paced 240/day ahead=0")))
	s.deny(acme(1), "b", time.Hour)
}

func TestPacedAlertsAndShadow(t *testing.T) {
	r := weighted("b", "paced 100/day ahead=0")
	r.AlertAt, r.Shadow = []int{50}, true
	var got []engine.Alert
	s := newScene(t, onePlan(r), engine.WithAlerts(func(a engine.Alert) { got = append(got, a) }))
	assert.Empty(t, s.allow(acme(25)).Shadow)
	assert.Equal(t, "b", s.allow(acme(25)).Shadow)
	assert.EqualValues(t, 25, s.spent(), "a shadow counts only what it would have let through")
	s.pass(6 * time.Hour)
	assert.Empty(t, s.allow(acme(30)).Shadow)
	require.NoError(t, s.Close())
	assert.Equal(t, []engine.Alert{{Tenant: "acme", Name: "b", Percent: 50, Used: 55, Quota: 100, Start: utc(t, "2025-01-01 00:00"), End: utc(t, "2025-01-02 00:00")}}, got)
}

func TestPacedWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // starts at midnight
		e, err := engine.New(budget("paced 1440/day ahead=0"))
		require.NoError(t, err)
		start := time.Now()
		for i := range 6 {
			_, err := e.Wait(t.Context(), acme(1))
			require.NoError(t, err)
			require.Equal(t, time.Duration(i)*time.Minute, time.Since(start))
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = e.Wait(ctx, acme(1))
		require.Error(t, err)
		require.Equal(t, 5*time.Minute, time.Since(start))
	})
}

func TestPacedText(t *testing.T) {
	s := newScene(t, budget("paced 1/day"))
	for text, want := range map[string]string{
		"Paced 5 / Day":                "paced 5/day",
		"paced 5/week ahead = 90 mins": "paced 5/week ahead=90m",
		"paced 5/month ahead=0":        "paced 5/month ahead=0s",
	} {
		s.set(engine.Tenant{Overrides: limits{"b": text}})
		got, _ := s.Tenant("acme")
		assert.Equal(t, want, got.Overrides["b"])
		s.set(got)
	}
	for text, cause := range map[string]string{
		"paced 5/h":              "want paced n/day",
		"paced 5/day ahead=-1s":  "must not be negative",
		"paced 5/day ahead=32d":  "up to 31 days",
		"paced 5/day ahead=1ns":  "whole microseconds",
		"paced 5/day ahead=soon": "ahead must be",
		"paced 5/day burst=1":    "takes ahead=",
	} {
		_, err := engine.New(budget(text))
		assert.ErrorContains(t, err, cause, text)
	}
}

func TestPacedCountsExactlyUnderConcurrency(t *testing.T) {
	s := newScene(t, budget("paced 24000/day ahead=1h"))
	var granted atomic.Int64
	var wg sync.WaitGroup
	for range 64 {
		wg.Go(func() {
			for range 50 {
				res, err := s.Take(t.Context(), acme(1))
				if assert.NoError(t, err) && res.Allowed {
					granted.Add(1)
				}
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, 1001, granted.Load())
	assert.EqualValues(t, 1001, s.spent())
}

func TestPacedCannotHaveALockout(t *testing.T) {
	_, err := engine.New(onePlan(engine.Rule{Name: "n", Limit: "paced 9/day", Lockout: "1h"}))
	require.ErrorContains(t, err, "plans.free.0.lockout: a paced limit")
	s := newScene(t, onePlan(engine.Rule{Name: "n", Limit: "calendar 9/day", Lockout: "1h"}))
	require.ErrorContains(t, s.SetTenant("acme", engine.Tenant{Overrides: limits{"n": "paced 9/day"}}), "cannot have a lockout")
}
