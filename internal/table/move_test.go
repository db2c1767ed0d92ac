package table

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
)

// mover carries one word from meter to meter. Its clock starts at a midnight of UTC.
type mover struct {
	*fixture
	t      *testing.T
	meters spec.Builder
	slot   Slot
	word   Word
}

func newMover(t *testing.T, limit string) *mover {
	t.Helper()
	m := &mover{fixture: newFixture(t, "1/s"), t: t, meters: spec.Builder{Wall: clock.FixedWall(time.Unix(0, 0))}}
	m.take("k", 1)
	m.slot = m.Find(m.Key("k"))
	m.word = m.newWord(limit, "UTC")
	m.word.Start(m.slot.Account(&m.Bound), 0, nil, 0)
	return m
}

func (m *mover) newWord(limit, zone string) Word {
	s, err := spec.Parse(limit, spec.InPolicy)
	require.NoError(m.t, err)
	meter, err := m.meters.Meter(s, spec.Cycle{Zone: zone, BillingDay: 1})
	require.NoError(m.t, err)
	a := m.slot.Array
	return a.Load(&a.At(a.Alloc(int(meter.Width)))[0], meter)
}

func (m *mover) moveTo(limit string) {
	to := m.newWord(limit, "UTC")
	m.word.MoveTo(&to, &m.Bound, Conversion{})
	m.word = to
}

func (m *mover) moveSince(limit, zone string, since time.Duration) {
	to := m.newWord(limit, zone)
	m.word.MoveTo(&to, &m.Bound, Conversion{Path: []Change{{int64(since), to.Meter}}})
	m.word = to
}

func (m *mover) run(mode state.Mode, cost int64) (state.Outcome, state.Receipt) {
	m.word.Reload()
	return m.word.Take(m.clock.Now(), state.Op{Cost: cost, Mode: mode})
}

func (m *mover) used() int64 { return state.Units(m.word.Export(nil)) }

func TestUsageMovesBetweenCalendarAndPaced(t *testing.T) {
	m := newMover(t, "calendar 2400/day")
	m.time.now = time.Hour
	m.run(state.Take, 1200)
	bytes := m.bytes.Load()

	m.moveTo("paced 2400/day ahead=1h")
	assert.EqualValues(t, 1200, m.used())
	out, _ := m.run(state.Take, 1)
	assert.Equal(t, state.Limited, out.Status)
	assert.EqualValues(t, 10*time.Hour, out.RetryAfter, "half the budget is due at noon, less an hour ahead")
	m.time.now = 11 * time.Hour
	out, _ = m.run(state.Take, 1)
	assert.Equal(t, state.Granted, out.Status)

	m.moveTo("calendar 2400/day")
	assert.Equal(t, bytes, m.bytes.Load())
	out, _ = m.run(state.Take, 1199)
	assert.Equal(t, state.Granted, out.Status)
	assert.Zero(t, out.Remaining)
}

func TestACalendarThatIsBehindTheLineCatchesUpSmoothly(t *testing.T) {
	m := newMover(t, "calendar 1300/day")
	m.time.now = 12 * time.Hour
	m.run(state.Take, 100)
	m.moveTo("paced 1300/day ahead=0s")
	out, receipt := m.run(state.Take, 100)
	assert.Equal(t, state.Granted, out.Status)
	assert.EqualValues(t, time.Hour, receipt.Delay)
}

func TestASpentCalendarIsPacedOnceItsLimitIsRaised(t *testing.T) {
	m := newMover(t, "calendar 1200/day")
	m.run(state.Take, 1200)
	m.moveTo("paced 0/day ahead=0s")
	m.moveTo("paced 2400/day ahead=0s")
	out, _ := m.run(state.Take, 1)
	assert.EqualValues(t, 12*time.Hour, out.RetryAfter)
}

// A caller that stalled with an earlier head and an old time could otherwise lock the word.
func TestAWordThatBecomesLockedHasANewVersion(t *testing.T) {
	m := newMover(t, "paced 10/day")
	m.run(state.Take, 1)
	heads := map[uint64]bool{m.word.Seen: true}
	for range 3 {
		m.moveTo("calendar 10/day")
		m.moveTo("paced 10/day")
		m.word.Reload()
		require.True(t, m.word.Live())
		require.Zero(t, m.word.Seen&lockBit)
		require.False(t, heads[m.word.Seen])
		heads[m.word.Seen] = true
	}
}

func TestARefundFollowsItsGrantBetweenCalendarAndPaced(t *testing.T) {
	for from, to := range map[string]string{"calendar 100/day": "paced 100/day", "paced 100/day": "calendar 100/day"} {
		m := newMover(t, from)
		_, receipt := m.run(state.Take, 60)
		refund := state.Refund{Units: 20, Receipt: receipt, Under: m.word.Meter.Algorithm}
		find := func() Word { return m.slot.Array.Load(m.word.head, m.word.Meter) }
		m.moveTo(to)
		m.Refund(m.Key("k"), refund, find)
		assert.EqualValues(t, 40, m.used(), from)

		m.time.now = 24 * time.Hour
		m.run(state.Take, 30)
		m.Refund(m.Key("k"), refund, find)
		assert.EqualValues(t, 30, m.used(), "%s: yesterday's grant must not free today's units", from)
	}
}

func TestALateMoveDrainsAtEachRateInTurn(t *testing.T) {
	m := newMover(t, "10/s burst=100")
	m.run(state.Take, 100)
	m.time.now = 12 * time.Second
	m.moveSince("1/s burst=100", "UTC", 2*time.Second)
	assert.EqualValues(t, 100-2*10-10*1, m.used())
}

func TestALateMoveEndsAPeriodInTheNewZone(t *testing.T) {
	// The day of Tokyo ends at 15:00 UTC, and that of New York at 05:00.
	for _, limit := range []string{"calendar 10/day", "paced 10/day"} {
		for _, c := range []struct {
			zone string
			now  time.Duration
			want int64
		}{
			{"Asia/Tokyo", 15*time.Hour - 1, 7},
			{"Asia/Tokyo", 15 * time.Hour, 0},
			{"America/New_York", 29*time.Hour - 1, 7},
			{"America/New_York", 29 * time.Hour, 0},
		} {
			m := newMover(t, limit)
			m.time.now = 6 * time.Hour
			m.run(state.Take, 7)
			m.time.now = c.now
			m.moveSince(limit, c.zone, 7*time.Hour)
			assert.Equal(t, c.want, m.used(), "%s in %s at %v", limit, c.zone, c.now)
		}
	}
}

func TestALateMoveKeepsAChargeMadeAfterSince(t *testing.T) {
	for from, to := range map[string]string{
		"calendar 10/day":     "paced 20/day",
		"paced 10/day":        "calendar 20/day",
		"fixed-window 10/h":   "fixed-window 20/h",
		"sliding-window 10/h": "sliding-window 20/h",
		"sliding-log 10/h":    "sliding-log 20/h",
	} {
		m := newMover(t, from)
		m.time.now = 50 * time.Hour
		if out, _ := m.run(state.Take, 7); out.Status == state.NeedsCells {
			m.word.Prepare(m.slot.Account(&m.Bound), state.Op{Cost: 7})
		}
		m.moveSince(to, "UTC", time.Hour)
		assert.EqualValues(t, 7, m.used(), from)
	}
}

func TestAPacedReceiptSaysWhenTheNextGrantIsDue(t *testing.T) {
	m := newMover(t, "paced 24/day ahead=1h")
	for i, step := range []struct {
		mode   state.Mode
		cost   int64
		status state.Status
		delay  time.Duration
	}{
		{state.Peek, 0, state.Granted, 0},
		{state.Take, 1, state.Granted, 0},
		{state.Peek, 3, state.Granted, 3 * time.Hour},
		{state.Take, 2, state.Granted, 2 * time.Hour},
		{state.Take, 1, state.Limited, 2 * time.Hour},
		{state.Take, 22, state.Limited, 2 * time.Hour},
		{state.Take, 25, state.TooCostly, 2 * time.Hour},
		{state.Take, 0, state.Granted, 2 * time.Hour},
		{state.Charge, 1, state.Granted, 3 * time.Hour},
		{state.Charge, 20, state.Granted, 0}, // nothing is left to be paced
	} {
		out, receipt := m.run(step.mode, step.cost)
		assert.Equal(t, step.status, out.Status, "step %d", i)
		assert.EqualValues(t, step.delay, receipt.Delay, "step %d", i)
	}
}
