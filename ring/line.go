package ring

import (
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/schedule"
	"github.com/weir/weir/internal/state"
)

// line gives a paced algorithm weighted time in place of time. Its positions are a Schedule's
// ticks times micro, so that the arithmetic of a pace is the same for both.
type line struct {
	schedule *schedule.Schedule
	wall     *clock.Wall
	origin   int64 // the wall's, in Unix nanoseconds
	latest   atomic.Pointer[edges]
}

// edges are those of one window. They are immutable.
type edges struct {
	window     uint64
	from, to   int64 // in Unix microseconds
	start, end int64 // as positions
}

// Scheduled is Paced in the weighted time of s, outside which it grants nothing.
func Scheduled(n int64, windows state.Windows, ahead time.Duration, s *schedule.Schedule, wall *clock.Wall) (state.Algorithm, error) {
	p, err := newPaced(n, windows, ahead)
	if err != nil {
		return nil, err
	}
	p.line = &line{schedule: s, wall: wall, origin: wall.Origin().UnixNano()}
	if ahead > 0 {
		p.ahead = s.Ticks(ahead.Microseconds()) * micro
	}
	return p, nil
}

// ScheduleOf returns the schedule of an algorithm from Scheduled, also if it is Kept, and otherwise nil.
func ScheduleOf(a state.Algorithm) *schedule.Schedule {
	if k, ok := a.(*kept); ok {
		a = k.inner
	}
	if p, ok := a.(*paced); ok && p.line != nil {
		return p.line.schedule
	}
	return nil
}

// id is 0 for a nil line.
func (l *line) id() uint32 {
	if l == nil {
		return 0
	}
	return l.schedule.ID()
}

// date returns the Unix microsecond of t, by what the wall clock shows at now.
func (l *line) date(t, now int64) int64 {
	if t > 2*state.Horizon {
		return schedule.Never
	}
	return (l.origin + t + l.wall.Ahead(now)) / micro
}

// until returns the time from now to a date, for a pace that has a line.
func (k *pace) until(date, now int64) int64 {
	if date == schedule.Never {
		return state.Never
	}
	return state.Until(date*micro-k.wall+now, now)
}

func (l *line) position(date int64) int64 {
	ticks, _ := l.schedule.Position(date)
	return ticks * micro
}

// dateOf returns the first date that has a position.
func (l *line) dateOf(position int64) int64 { return l.schedule.Time((position + micro - 1) / micro) }

// place sets k's edges and its present position.
func (l *line) place(k *pace, count *fixed, window uint64, now int64) {
	k.wall = l.origin + now + l.wall.Ahead(now)
	date := k.wall / micro
	e := l.latest.Load()
	if e == nil || e.window != window || date < e.from || date >= e.to {
		e = &edges{window: window, from: l.date(count.start(window), now), to: l.date(count.start(window+1), now)}
		e.start = l.position(e.from)
		e.end = l.position(e.to)
		l.latest.Store(e)
	}
	k.start, k.end = e.start, e.end
	k.endDate = e.to
	ticks, open := l.schedule.Position(date)
	k.now = min(ticks*micro, k.end)
	k.closed = !open
}

// untilPosition returns the wait for the first open instant that has reached a position.
func (l *line) untilPosition(k *pace, position, now int64) int64 {
	if position <= k.now {
		return k.until(l.schedule.Opening(k.wall/micro), now)
	}
	return k.until(l.schedule.OpeningAt((position+micro-1)/micro, k.wall/micro), now)
}
