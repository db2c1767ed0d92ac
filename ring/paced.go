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
// cells are the head of a fixed rule, and next: the time up to which its grants have paid.
//
// Each grant moves next on by its share of the time that is left. So what is left, over the
// time from next to the end, never falls below the even rate, and usage is never above the
// even line at next.
type paced struct {
	count *fixed
	ahead int64 // negative for a hundredth of the period
}

func (f *fixed) Paced(ahead time.Duration) (state.Rule, error) {
	if ahead > maxAhead || ahead > 0 && ahead%time.Microsecond != 0 {
		return nil, fmt.Errorf("ahead must be whole microseconds, up to 31 days, got %v", ahead)
	}
	return &paced{f, int64(ahead)}, nil
}

// pace is a key's state in the present window.
type pace struct {
	start, end, next int64
	used, n          uint64
}

func (p *paced) read(cells []uint64, now int64) pace {
	var head, next uint64
	if len(cells) > 0 {
		head, next = cells[0], cells[1]
	}
	window, used := p.count.read(head, now)
	k := pace{start: p.count.start(window), end: p.count.start(window + 1), used: used, n: p.count.gate.Span}
	if k.next = k.start; used > 0 {
		k.next = min(max(int64(next), k.start), k.end)
	}
	return k
}

func (k *pace) room() uint64 { return ratio.Sub(k.n, k.used) }

// after returns next after a grant.
func (k *pace) after(cost uint64, now int64) int64 {
	if cost >= k.room() {
		return k.end
	}
	from := max(k.next, now)
	return min(from+int64(ratio.Ceil(cost, uint64((k.end-from+micro-1)/micro), k.room()))*micro, k.end)
}

// even returns when the even line reaches what is used, which must be under n.
func (k *pace) even() int64 {
	return k.start + int64(ratio.Ceil(k.used, uint64((k.end-k.start)/micro), k.n))*micro
}

// lasts returns the microseconds that the room would last at the rate that it had as before.
// It undoes the rounding of a step too, which a grant of nearly all the room would magnify.
func (k *pace) lasts(before uint64) int64 {
	return int64(min(ratio.Ceil(uint64((k.end-k.next)/micro)+1, k.room(), before)-1, endless))
}

// refunded returns next once a refund has grown the room from before. It keeps the rate, and
// so undoes a grant, but never goes back past the even line.
func (k *pace) refunded(before uint64) int64 {
	if k.room() <= before {
		return k.next
	}
	return min(k.next, max(k.end-k.lasts(before)*micro, k.even()))
}

// respread returns next once a new n or a credit has changed the room from before. The units
// that were granted ahead of now stay so, at the new rate. Changing n and changing it back
// therefore gains nothing.
func (k *pace) respread(before uint64, now int64) int64 {
	if k.room() == before || k.room() == 0 || k.next <= now {
		return k.next
	}
	next := now
	if lasts := k.lasts(before); lasts < endless {
		lead := (k.next - now + micro - 1) / micro
		next += int64(ratio.Ceil(uint64(lead), uint64((k.end-now)/micro), uint64(lasts+lead))) * micro
	}
	return max(next, min(k.next, k.even()))
}

func (p *paced) Shape() state.Shape { return state.Shape{Cells: 2, Locked: true} }

func (p *paced) Count(mark uint64) uint64 { return p.count.Count(mark) }

// inner returns the state of the fixed rule.
func inner(s state.State) (state.State, uint64) {
	if len(s.Cells) == 0 {
		return state.State{}, state.Empty
	}
	return state.State{Head: &s.Cells[0]}, s.Cells[0]
}

func (p *paced) Take(s state.State, _ uint64, now int64, op state.Op) (state.Outcome, state.Receipt) {
	k, ahead := p.read(s.Cells, now), p.ahead
	if ahead < 0 {
		ahead = (k.end - k.start) / 100
	}
	if early := k.next - ahead - now; early > 0 && op.Mode != state.Charge && op.Cost > 0 && uint64(op.Cost) <= k.room() {
		return state.Outcome{Status: state.Limited, Remaining: int64(k.room()), RetryAfter: early, ResetAfter: state.Until(k.end, now)}, state.Receipt{}
	}
	count, seen := inner(s)
	out, receipt := p.count.Take(count, seen, now, op)
	if out.Status == state.Granted && op.Writes() {
		s.Cells[1] = uint64(k.after(uint64(op.Cost), now))
	}
	return out, receipt
}

func (p *paced) Refund(s state.State, _ uint64, now int64, r state.Refund) state.Status {
	if under, ok := r.Under.(*paced); ok {
		before := p.read(s.Cells, now)
		count, seen := inner(s)
		r.Under = under.count
		p.count.Refund(count, seen, now, r)
		after := p.read(s.Cells, now)
		s.Cells[1] = uint64(after.refunded(before.room()))
	}
	return state.Granted
}

func (p *paced) Idle(s state.State, _ uint64, now int64) bool { return p.read(s.Cells, now).used == 0 }

// Export gives three entries: how far next is after now, the room, and the units used. The first
// two are one more than that, since no entry is 0.
func (p *paced) Export(s state.State, _ uint64, now int64, to []state.Entry) []state.Entry {
	if k := p.read(s.Cells, now); k.used > 0 {
		for _, num := range [...]uint64{uint64(max(k.next-now, 0)) + 1, k.room() + 1, k.used} {
			to = append(to, state.Entry{At: now, Num: num, Den: 1})
		}
	}
	return to
}

// Import takes fewer than three entries for a credit of all that was used.
func (p *paced) Import(cells []uint64, now int64, usage []state.Entry) uint64 {
	cells[0], cells[1] = p.count.Import(nil, now, usage[min(2, len(usage)):]), 0
	if len(usage) > 2 {
		cells[1] = uint64(usage[0].At + int64(min(usage[0].Num-1, uint64(state.Horizon))))
		k := p.read(cells, now)
		cells[1] = uint64(k.respread(usage[1].Num-1, now))
	}
	return state.First
}
