package engine_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

// wallClockAt returns a clock like the system's that shows t. Setting its slept steps the wall clock.
func wallClockAt(t time.Time) *sleeper {
	c := &sleeper{start: time.Now()}
	c.awake = t.Sub(c.start.Round(0))
	return c
}

// plainClock has no monotonic reading, so a step and the passing of time look the same.
type plainClock struct{ *sleeper }

func (c plainClock) Now() time.Time { return c.sleeper.Now().Round(0) }

func openOn(t *testing.T, clock weir.Clock, limit string, opts ...engine.Option) *scene {
	e, err := engine.New(onePlan(rule("quota", limit)), append(opts, engine.WithClock(clock))...)
	require.NoError(t, err)
	return &scene{Engine: e, t: t}
}

var (
	newYear = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	june10  = time.Date(2030, 6, 10, 0, 0, 0, 0, time.UTC)
)

func TestDaysEndAtMidnightAfterAStepIsUndone(t *testing.T) {
	for name, c := range map[string]struct {
		step  time.Duration
		early int           // granted while the clock is wrong
		lasts time.Duration // from 20:00
	}{
		"ahead within the day": {3 * time.Hour, 0, 4 * time.Hour},
		"ahead past midnight":  {9 * time.Hour, 10, 28 * time.Hour},
		"a year ahead":         {365*day + time.Hour, 10, 28 * time.Hour},
		"60 years ahead":       {60 * 365 * day, 10, 28 * time.Hour},
		"back past midnight":   {-21 * time.Hour, 0, 4 * time.Hour},
		"a year back":          {-365 * day, 0, 4 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			clock := wallClockAt(june10.Add(20 * time.Hour))
			start := clock.awake
			s := openOn(t, clock, "calendar 10/day")
			require.Equal(t, 10, s.granted(acme(1), 11))

			clock.awake, clock.slept = start+2*time.Second, c.step
			require.Equal(t, c.early, s.granted(acme(1), 11))
			clock.awake, clock.slept = start+4*time.Second, 0
			s.deny(acme(1), "quota", c.lasts-4*time.Second)

			for midnight := start + c.lasts; midnight < start+5*day; midnight += day {
				clock.awake = midnight - 1
				s.deny(acme(1), "quota", 1)
				clock.awake = midnight
				require.Equal(t, 10, s.granted(acme(1), 11))
			}
			clock.awake, clock.slept = clock.awake+time.Hour, 3*day
			require.Equal(t, 10, s.granted(acme(1), 11), "a later sleep still counts")
		})
	}
}

func TestAStartOnAClockThatIsBehindTheSnapshot(t *testing.T) {
	for name, kind := range map[string]func(*sleeper) weir.Clock{
		"system": func(c *sleeper) weir.Clock { return c },
		"plain":  func(c *sleeper) weir.Clock { return plainClock{c} },
	} {
		// spend spends June's quota, and returns a way to start from the snapshot.
		spend := func(t *testing.T) (restart func(*sleeper) *scene) {
			snapshot := engine.WithSnapshot(filepath.Join(t.TempDir(), "usage"), 0)
			restart = func(c *sleeper) *scene {
				return openOn(t, kind(c), "calendar 100/month", snapshot, engine.JournalOnlyInSync())
			}
			s := restart(wallClockAt(june10))
			require.Equal(t, 100, s.granted(acme(1), 101))
			require.NoError(t, s.Close())
			return restart
		}
		t.Run(name+" corrected", func(t *testing.T) {
			clock := wallClockAt(newYear)
			s := spend(t)(clock)
			require.Zero(t, s.granted(acme(1), 1))
			clock.awake += time.Hour
			clock.slept = june10.Sub(newYear) + day
			s.deny(acme(1), "quota", 20*day-time.Hour)
			clock.awake += 20*day - time.Hour
			require.Equal(t, 100, s.granted(acme(1), 101))
			require.NoError(t, s.Close())
		})
		t.Run(name+" corrected after another restart", func(t *testing.T) {
			restart := spend(t)
			require.NoError(t, restart(wallClockAt(newYear)).Close())
			s := restart(wallClockAt(june10.Add(day)))
			s.deny(acme(1), "quota", 20*day)
			require.NoError(t, s.Close())
		})
		t.Run(name+" never corrected", func(t *testing.T) {
			clock := wallClockAt(newYear)
			s := spend(t)(clock)
			var renewals []string
			for range 200 {
				clock.awake += day
				if s.granted(acme(1), 101) > 0 {
					renewals = append(renewals, clock.Now().UTC().Format("Jan 2"))
				}
			}
			// At first the months run on from 10 June, and then they follow the clock.
			require.Equal(t, []string{"Jan 22", "Feb 22", "May 1", "Jun 1", "Jul 1"}, renewals)
			require.NoError(t, s.Close())
		})
	}
}

// epochClock reads Unix time 0 until it is set.
type epochClock struct{ nanos int64 }

func (c *epochClock) Now() time.Time { return time.Unix(0, c.nanos) }

func TestAClockThatIsSetAfterNew(t *testing.T) {
	for _, limit := range []string{"calendar 10/day", "fixed-window 10/d"} {
		clock := new(epochClock)
		s := openOn(t, clock, limit)
		for i := range 3 {
			clock.nanos = june10.AddDate(0, 0, i).Add(20 * time.Hour).UnixNano()
			require.Equal(t, 10, s.granted(acme(1), 11))
			s.deny(acme(1), "quota", 4*time.Hour)
		}
	}
}
