package weir_test

import (
	"encoding/csv"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testing/testenv"
)

func TestTinyWarmUpStillLimits(t *testing.T) {
	for _, warmup := range []time.Duration{0, 500} {
		onSingle(t, weir.WarmUp(4, sec, warmup), func(t *testing.T, s scene) {
			s.at(sec)
			for i := range time.Duration(9) {
				assert.InDelta(t, sec+i*250*ms, s.turn(), float64(time.Microsecond))
			}
		})
	}
}

// requireColdRamp checks the turns of WarmUp(20, sec, sec) from cold.
func requireColdRamp(s scene) {
	s.t.Helper()
	for _, want := range []time.Duration{0, 145, 280, 405, 520, 625, 720, 805, 880, 945, 1000, 1050} {
		require.Equal(s.t, want*ms, s.book(1).Delay)
	}
}

func TestWarmUpRampsFromCold(t *testing.T) {
	onSingle(t, weir.WarmUp(20, sec, sec), func(_ *testing.T, s scene) { requireColdRamp(s) })
}

func TestNonBlockingCallersWarmItUp(t *testing.T) {
	onSingle(t, weir.WarmUp(20, sec, sec), func(t *testing.T, s scene) {
		var denied []time.Duration
		for at := time.Duration(0); at < 10*sec; at += 100 * ms {
			if s.at(at); !s.Allow() {
				denied = append(denied, at)
			}
		}
		assert.Equal(t, []time.Duration{100 * ms, 300 * ms, 500 * ms, 700 * ms, 900 * ms}, denied)
		require.False(t, s.Allow())
		s.at(s.now() + time.Minute)
		requireColdRamp(s)
	})
}

func TestWarmUpPassesAnyCostAndNeverRefunds(t *testing.T) {
	onSingle(t, weir.WarmUp(20, sec, sec), func(t *testing.T, s scene) {
		d := s.book(100)
		assert.Zero(t, d.Delay)
		s.settle(d, 0)
		w := s.waiter()
		w.cancel()
		require.Error(t, (<-w.ended).err)
		require.NoError(t, s.Charge(2))
		// The cancelled turn, and then 103 units at 50 ms and half the warm-up for starting cold.
		assert.Equal(t, ending{at: 5500 * ms}, <-s.waiter().ended)
		assert.Equal(t, ending{at: 5650 * ms}, <-s.waiter().ended)
	})
}

func TestSetLimitKeepsWarmth(t *testing.T) {
	onSingle(t, weir.WarmUp(20, sec, sec), func(t *testing.T, s scene) {
		requireColdRamp(s)
		s.change(weir.WarmUp(0, sec, sec))
		assert.Equal(t, weir.Never, s.Reserve(1, weir.Never).RetryAfter)
		s.change(weir.WarmUp(10, sec, sec))
		assert.Equal(t, 1100*ms, s.turn())
		assert.Equal(t, 1200*ms, s.turn())
	})
}

// The recording is of Guava 31.1's SmoothWarmingUp. After a refusal weir counts
// idle time differently on purpose, so a scenario is compared up to its first.
func TestWarmUpMatchesGuava(t *testing.T) {
	file, err := os.Open(testenv.Data(t, "guava/warmup.csv"))
	require.NoError(t, err)
	defer func() { assert.NoError(t, file.Close()) }()
	rows, err := csv.NewReader(file).ReadAll()
	require.NoError(t, err)
	require.Equal(t, []string{"scenario", "rate_per_s", "warmup_us", "op", "at_us", "cost", "ok", "wait_us"}, rows[0])

	scenarios := map[string][][]string{}
	for _, row := range rows[1:] {
		scenarios[row[0]] = append(scenarios[row[0]], row)
	}
	require.Len(t, scenarios, 12)
	for scenario, calls := range scenarios {
		t.Run(scenario, func(t *testing.T) {
			if compared := replayGuava(t, calls); scenario < "07" {
				assert.Len(t, calls, compared, "compared in full")
			}
		})
	}
}

func replayGuava(t *testing.T, calls [][]string) (compared int) {
	number := func(text string) float64 {
		n, err := strconv.ParseFloat(text, 64)
		require.NoError(t, err)
		return n
	}
	micros := func(text string) time.Duration { return time.Duration(number(text)) * time.Microsecond }

	clock := new(testClock)
	limit := weir.WarmUp(int64(number(calls[0][1])*1000), 1000*sec, micros(calls[0][2]))
	single, err := weir.NewSingle(limit, weir.WithClock(clock))
	require.NoError(t, err)
	var worst time.Duration
	for _, call := range calls {
		clock.set(micros(call[4]))
		maxWait := weir.Never
		if call[3] == "try" {
			maxWait = 0
		}
		d := single.Reserve(int64(number(call[5])), maxWait)
		gap := (d.Delay + d.RetryAfter - micros(call[7])).Abs()
		require.Equal(t, call[6] == "true", d.Allowed, call)
		require.LessOrEqual(t, gap, ms, call)
		compared, worst = compared+1, max(worst, gap)
		if !d.Allowed {
			break
		}
	}
	t.Logf("%d of %d calls, at most %v apart", compared, len(calls), worst)
	return compared
}
