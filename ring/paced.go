package ring

import (
	"fmt"
	"time"

	"github.com/weir/weir/internal/ratio"
	"github.com/weir/weir/internal/state"
)

const (
	maxAhead = 31 * 24 * time.Hour
	// Steps are whole microseconds, which is all that a store can count.
	micro = int64(time.Microsecond)
	// endless is far more microseconds than any window has, and still exact in a store's sums.
	endless = 1 << 51
)

// paced is a calendar limit that is spent evenly. The price is a brief lock on the key. Its
// cells are the head of a fixed algorithm, and next: the time up to which its grants have paid.
//
// Each grant moves next on by its share of the time that is left. So what is left, over the
// time from next to the end, never falls below the even rate, and usage is never above the
// even line at next.
//
// With a line, next and the other times of a pace are positions in weighted time.
type paced struct {
	count *fixed
	ahead int64 // negative for a hundredth of the period
	line  *line // nil without a flight and hours
}

// Paced returns the algorithm that grants n units in each window, no further than ahead before
// an even spending of what is left would. A negative ahead is a hundredth of the window.
func Paced(n int64, windows state.Windows, ahead time.Duration) (state.Algorithm, error) {
	p, err := newPaced(n, windows, ahead)
	if err != nil {
		return nil, err
	}
	return p, nil
}

func newPaced(n int64, windows state.Windows, ahead time.Duration) (*paced, error) {
	count, err := newPeriodic(n, windows)
	if err != nil {
		return nil, err
	}
	if ahead > maxAhead || ahead > 0 && ahead%time.Microsecond != 0 {
		return nil, fmt.Errorf("ahead must be whole microseconds, up to 31 days, got %v", ahead)
	}
	return &paced{count: count, ahead: int64(ahead)}, nil
}

// pace is a key's state in the present window.
type pace struct {
	start, end, next, now int64
	used, n               uint64

	// These are set only by a line.
	wall    int64 // now, in Unix nanoseconds
	endDate int64 // when the window ends, in Unix microseconds
	closed  bool  // now is outside the flight or its hours
}

func (p *paced) read(cells []uint64, now int64) (k pace) {
	p.readInto(&k, cells, now)
	return k
}

// readInto is read for a Take, which saves the copy.
func (p *paced) readInto(k *pace, cells []uint64, now int64) {
	var head, next uint64
	if len(cells) > 0 {
		head, next = cells[0], cells[1]
	}
	window, used := p.count.read(head, now)
	k.used, k.n = used, p.count.gate.Span
	if p.line != nil {
		p.line.place(k, p.count, window, now)
	} else {
		k.start, k.end = p.count.start(window), p.count.start(window+1)
		k.now = now
	}
	k.next = k.start
	if used > 0 {
		k.next = min(max(int64(next), k.start), k.end)
	}
}

func (k *pace) room() uint64 { return ratio.Sub(k.n, k.used) }

// nextAfterGrant returns next after a grant.
func (k *pace) nextAfterGrant(cost uint64) int64 {
	if cost >= k.room() {
		return k.end
	}
	from := max(k.next, k.now)
	return min(from+int64(ratio.Ceil(cost, uint64((k.end-from+micro-1)/micro), k.room()))*micro, k.end)
}

// onLine returns when the even line reaches what is used, or the end if it never does.
func (k *pace) onLine() int64 {
	if k.room() == 0 {
		return k.end
	}
	return k.start + int64(ratio.Ceil(k.used, uint64((k.end-k.start)/micro), k.n))*micro
}

// lasts returns the microseconds that the room would last, if it were spent at the rate that
// held while the room was before units. It undoes the rounding of a step too, which a grant of
// nearly all the room would magnify.
func (k *pace) lasts(before uint64) int64 {
	return int64(min(ratio.Ceil(uint64((k.end-k.next)/micro)+1, k.room(), before)-1, endless))
}

// nextAfterRefund returns next once a refund has grown the room from before. It keeps the rate, and
// so undoes a grant, but never goes back past the even line.
func (k *pace) nextAfterRefund(before uint64) int64 {
	if k.room() <= before {
		return k.next
	}
	return min(k.next, max(k.end-k.lasts(before)*micro, k.onLine()))
}

// nextAfterChange returns next once a new n or a credit has changed the room from before. The units
// that were granted ahead of now stay so, at the new rate. Changing n and changing it back
// therefore gains nothing.
func (k *pace) nextAfterChange(before uint64) int64 {
	now := k.now
	if k.room() == before || k.room() == 0 || k.next <= now {
		return k.next
	}
	next := now
	if lasts := k.lasts(before); lasts < endless {
		lead := (k.next - now + micro - 1) / micro
		next += int64(ratio.Ceil(uint64(lead), uint64((k.end-now)/micro), uint64(lasts+lead))) * micro
	}
	return max(next, min(k.next, k.onLine()))
}

func (p *paced) Shape() state.Shape { return state.Shape{Cells: 2, Locked: true} }

func (p *paced) Count(mark uint64) uint64 { return p.count.Count(mark) }

// countState returns the state of the fixed algorithm.
func countState(s state.State) (state.State, uint64) {
	if len(s.Cells) == 0 {
		return state.State{}, state.Empty
	}
	return state.State{Head: &s.Cells[0]}, s.Cells[0]
}

// aheadOf returns how far k may run ahead of its line.
func (p *paced) aheadOf(k *pace) int64 {
	if p.ahead >= 0 {
		return p.ahead
	}
	if p.line != nil {
		return k.hundredth()
	}
	return (k.end - k.start) / 100
}

// hundredth returns that of the period, in whole microseconds.
func (k *pace) hundredth() int64 { return (k.end - k.start) / (100 * micro) * micro }

// delay returns for how long none of k's room can be granted: k is closed, or too far ahead of its line.
func (p *paced) delay(k *pace, now int64) int64 {
	if k.room() == 0 {
		return 0
	}
	due := k.next - p.aheadOf(k)
	switch {
	case due <= k.now && !k.closed:
		return 0
	case p.line == nil:
		return due - now
	}
	return max(p.line.untilPosition(k, due, now), 1)
}

// untilEnd returns the wait for the end of k's window.
func (p *paced) untilEnd(k *pace, now int64) int64 {
	if p.line == nil {
		return state.Until(k.end, now)
	}
	return k.until(k.endDate, now)
}

func (p *paced) Take(s state.State, _ uint64, now int64, op state.Op) (state.Outcome, state.Receipt) {
	var k pace
	p.readInto(&k, s.Cells, now)
	cost := uint64(op.Cost)
	delay := p.delay(&k, now)
	if delay > 0 && op.Mode != state.Charge && cost > 0 && cost <= k.room() {
		out := state.Outcome{Status: state.Limited, Remaining: int64(k.room()), RetryAfter: delay}
		if k.used > 0 {
			out.ResetAfter = p.untilEnd(&k, now)
		}
		return out, state.Receipt{At: now, Delay: delay}
	}
	count, seen := countState(s)
	out, receipt := p.count.Take(count, seen, now, op)
	if p.line != nil && out.Status == state.Limited && out.RetryAfter != state.Never {
		out.RetryAfter = k.until(p.line.schedule.Opening(k.endDate), now)
	}
	if out.Status == state.Granted && cost > 0 {
		k.next = k.nextAfterGrant(cost)
		k.used = ratio.Add(k.used, cost)
		delay = p.delay(&k, now)
		if op.Writes() {
			s.Cells[1] = uint64(k.next)
		}
	}
	receipt.Delay = delay
	return out, receipt
}

func (p *paced) Refund(s state.State, _ uint64, now int64, r state.Refund) state.Status {
	before := p.read(s.Cells, now)
	count, seen := countState(s)
	p.count.Refund(count, seen, now, r)
	after := p.read(s.Cells, now)
	s.Cells[1] = uint64(after.nextAfterRefund(before.room()))
	return state.Granted
}

func (p *paced) Idle(s state.State, _ uint64, now int64) bool { return p.read(s.Cells, now).used == 0 }

func (p *paced) Export(s state.State, _ uint64, now int64, to []state.Entry) []state.Entry {
	_, head := countState(s)
	now = p.count.notBefore(head, now)
	k := p.read(s.Cells, now)
	if k.used == 0 {
		return to
	}
	lead := max(k.next-k.now, 0)
	if p.line != nil && lead > 0 {
		lead = min(k.until(p.line.dateOf(k.next), now), state.Horizon)
	}
	return append(to, state.Entry{At: now, Num: k.used, Den: 1, Pace: &state.Pace{Lead: lead, Room: k.room(), Schedule: p.line.id()}})
}

func (p *paced) Import(cells []uint64, now int64, usage []state.Entry) uint64 {
	cells[0] = p.count.Import(nil, now, usage)
	cells[1] = 0
	k := p.read(cells, now)
	next := k.start
	for _, e := range usage {
		if e.Pace != nil {
			paid := e.At + min(e.Pace.Lead, state.Horizon)
			if p.line != nil {
				paid = p.line.position(p.line.date(paid, now))
			}
			k.next = min(max(paid, k.start), k.end)
			if e.Pace.Schedule != p.line.id() {
				// A lead that reached over closed hours has not paid for them, should they now be open. The
				// hundredth leaves room for one grant, so that changing back and forth releases nothing.
				k.next = min(k.next, k.now+p.aheadOf(&k)+k.hundredth())
			}
			next = max(next, k.nextAfterChange(e.Pace.Room))
		}
		// No one pace has paid for a calendar's units, or for a sum. They must wait for the even line.
		if e.Pace == nil || len(usage) > 1 {
			next = max(next, k.onLine())
		}
	}
	cells[1] = uint64(next)
	return state.First
}
