package clock

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// machine is a fake processor and system clock, with a counter that goes by them.
type machine struct {
	counter
	rng     *rand.Rand
	time    int64   // by the system's clock
	count   float64 // the ticks so far
	perNano float64 // ticks
	offset  int64   // nanoseconds' worth of ticks that the present core is ahead
	stalls  bool    // some readings of the system's clock are interrupted
	reads   int     // of the system's clock
}

func newMachine(perNano float64, seed uint64) *machine {
	return &machine{rng: rand.New(rand.NewPCG(seed, 1)), time: 1, count: 1e12, perNano: perNano}
}

func (m *machine) pass(nanos int64) {
	m.time += nanos
	m.count += float64(nanos) * m.perNano
}

func (m *machine) ticks() uint64 { return uint64(m.count + float64(m.offset)*m.perNano) }

func (m *machine) system() int64 {
	m.reads++
	m.pass(m.readTime())
	now := m.time
	m.pass(m.readTime())
	return now
}

func (m *machine) readTime() int64 {
	if m.stalls && m.rng.IntN(3) == 0 {
		return m.rng.Int64N(1 << m.rng.IntN(20))
	}
	return 15
}

// run reads the time for so long, and returns the most that it was ahead and behind.
func (m *machine) run(d time.Duration) (ahead, behind int64) {
	for end := m.time + int64(d); m.time < end; {
		m.pass(m.rng.Int64N(4000))
		start, tick := m.time, m.ticks()
		now, ok := m.at(tick)
		if !ok {
			now = m.resync(tick, m.ticks, m.system)
		}
		ahead = max(ahead, now-m.time)
		behind = max(behind, start-now)
	}
	return ahead, behind
}

// requireSound runs m, and requires the bounds of a sound counter that is still in use.
func (m *machine) requireSound(t *testing.T, d time.Duration) {
	t.Helper()
	ahead, behind := m.run(d)
	require.Zero(t, ahead)
	require.LessOrEqual(t, behind, Lag)
	require.False(t, m.stopped())
}

func TestASoundCounterSparesTheSystemsClock(t *testing.T) {
	for _, perNano := range []float64{0.8, 1, 2.4999, 5.7} {
		m := newMachine(perNano, 1)
		m.requireSound(t, 5*time.Millisecond)
		for _, idle := range []time.Duration{0, time.Second, 24 * time.Hour} {
			m.pass(int64(idle))
			m.reads = 0
			m.requireSound(t, 25*time.Millisecond)
			assert.InDelta(t, 100, m.reads, 2, "one reading in each Reach")
		}
	}
}

func TestInterruptedReadingsAreNotCountedFrom(t *testing.T) {
	for seed := range uint64(20) {
		m := newMachine(2.5, seed)
		m.stalls = true
		m.requireSound(t, 50*time.Millisecond)
		require.NotZero(t, m.span.Load())
	}
}

func TestTheCounterFollowsADriftingRate(t *testing.T) {
	// A time daemon changes the rate by 0.1% at most. These steps add up to 2%.
	for _, change := range []float64{1.001, 0.999} {
		m := newMachine(3, 1)
		for range 20 {
			m.requireSound(t, 5*time.Millisecond)
			m.perNano *= change
		}
	}
}

func TestAWrongRateStopsTheCounter(t *testing.T) {
	for _, change := range []float64{0.6, 0.99, 1.01, 2, 10} {
		m := newMachine(3, 1)
		m.requireSound(t, 5*time.Millisecond)
		m.perNano *= change
		m.requireStops(t)
	}
}

// requireStops requires that the counter errs by a Reach at most, and then not at all.
func (m *machine) requireStops(t *testing.T) {
	t.Helper()
	ahead, behind := m.run(2 * time.Millisecond)
	require.LessOrEqual(t, max(ahead, behind), Reach)
	require.True(t, m.stopped())
	ahead, behind = m.run(2 * time.Millisecond)
	require.Zero(t, max(ahead, behind))
}

var jumps = []time.Duration{
	5 * time.Microsecond, 100 * time.Microsecond, 249 * time.Microsecond, time.Millisecond, time.Minute,
}

func TestAJumpStopsTheCounter(t *testing.T) {
	for _, jump := range jumps {
		for _, jump := range []time.Duration{jump, -jump} {
			t.Run(fmt.Sprint(jump), func(t *testing.T) {
				for seed := range uint64(20) {
					m := newMachine(3, seed)
					m.requireSound(t, 3*time.Millisecond+time.Duration(m.rng.Int64N(Reach)))
					m.offset = int64(jump)
					m.requireStops(t)
				}
			})
		}
	}
}

func TestARateLearnedAcrossAJumpIsNotUsed(t *testing.T) {
	for _, jump := range jumps {
		for _, jump := range []time.Duration{jump, -jump} {
			m := newMachine(3, 1)
			m.run(100 * time.Microsecond)
			m.offset = int64(jump)
			ahead, behind := m.run(5 * time.Millisecond)
			assert.Zero(t, ahead, jump)
			assert.LessOrEqual(t, behind, Lag, jump)
		}
	}
}

func TestCoresThatDisagreeStopTheCounter(t *testing.T) {
	for _, gap := range jumps {
		for seed := range uint64(10) {
			m := newMachine(3, seed)
			m.requireSound(t, 3*time.Millisecond)
			for range 500 {
				m.offset = m.rng.Int64N(2) * int64(gap)
				ahead, behind := m.run(20 * time.Microsecond)
				require.LessOrEqual(t, max(ahead, behind), Reach, gap)
			}
			require.True(t, m.stopped(), gap)
		}
	}
}
