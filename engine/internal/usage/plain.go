package usage

import (
	"math/bits"
	"sync/atomic"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/state"
)

// TakePlain is the usual case of Gather and Decide, at a third of their cost: a grant under
// plain terms. It returns the index of the limit that binds, and what that has left. Whatever
// else it finds, it leaves uncharged and returns -1.
func (u *Records) TakePlain(who *Caller, marks *[plan.MaxPlain]uint64) (binds int, remaining uint64) {
	if !who.own.alive() {
		return -1, 0
	}
	if who.Now == 0 {
		who.Now = u.clock.Now()
	}
	var seen [plan.MaxPlain]uint64
	heads := who.own.words[1:]
	for {
		if binds, remaining = who.passPlain(heads, &seen, marks); binds < 0 {
			return -1, 0
		}
		last := len(who.Terms.Own.Columns) - 1
		i := last
		for i >= 0 && atomic.CompareAndSwapUint64(&heads[i], seen[i&7], marks[i&7]) {
			i--
		}
		if i < 0 {
			return binds, remaining
		} else if i < last {
			return u.takeRest(who, i, marks)
		}
	}
}

// PeekPlain reports whether plain terms are seen to have room at who.Now. If not, they still may.
func (who *Caller) PeekPlain() bool {
	if !who.own.alive() {
		return false
	}
	var seen, marks [plan.MaxPlain]uint64
	binds, _ := who.passPlain(who.own.words[1:], &seen, &marks)
	return binds >= 0
}

// passPlain works out every next head. who.Now is older than the heads, so it can justify a
// grant, though not a denial. The loop makes no calls, and so keeps its variables in registers.
func (who *Caller) passPlain(heads []uint64, seen, marks *[plan.MaxPlain]uint64) (binds int, remaining uint64) {
	columns := who.Terms.Own.Columns
	heads = heads[:len(seen[:len(columns)])]
	remaining, quota := 1, uint64(0) // an infinite ratio
	for i := range columns {
		rule := columns[i].Rule
		g, floor := rule.Gate, uint64(0)
		if rule.Calendar == nil {
			floor = g.GridFloor(who.Now)
		} else if floor = rule.Calendar.Cached(who.Now) * g.Scale; floor == 0 {
			return -1, 0
		}
		head := atomic.LoadUint64(&heads[i])
		if seen[i] = head; head < state.First {
			return -1, 0
		}
		if who.Cost > 1 && who.Terms.Weighted>>(i&7)&1 != 0 {
			head = g.Raise(head, floor, uint64(who.Cost-1))
		}
		next, ok := g.Pass(head, floor)
		if marks[i] = next; !ok {
			return -1, 0
		}
		if r, q := g.Remaining(next, floor), uint64(rule.Spec.Quota()); Tighter(r, q, remaining, quota) {
			binds, remaining, quota = i, r, q
		}
	}
	return binds, remaining
}

// takeRest goes on after the word at lost has lost a race, when those after it are charged.
func (u *Records) takeRest(who *Caller, lost int, marks *[plan.MaxPlain]uint64) (binds int, remaining uint64) {
	columns, limits := who.Terms.Own.Columns, who.Terms.Plan.Limits
	remaining, quota := 1, uint64(0)
	for i := len(columns) - 1; i >= 0; i-- {
		c := Check{Cost: limits[i].CostOf(who.Cost, ""), word: who.own.word(&columns[i]), Mark: marks[i]}
		if i <= lost && (!c.pass(who.Now) || !c.swap(who.Now)) {
			for i++; i < len(columns); i++ {
				u.undo(who, columns[i].Ledger, columns[i].Rule, limits[i].CostOf(who.Cost, ""), state.Receipt{At: who.Now, Mark: marks[i]})
			}
			return -1, 0
		}
		g := c.word.Rule.Gate
		if r, q := g.Remaining(c.Mark, g.Floor(who.Now)), uint64(c.word.Rule.Spec.Quota()); !Tighter(remaining, quota, r, q) {
			binds, remaining, quota = i, r, q
		}
		marks[i] = c.Mark
	}
	return binds, remaining
}

// Tighter reports whether the first limit has the lower Remaining/Quota.
func Tighter(remaining, quota, otherRemaining, otherQuota uint64) bool {
	if (quota|otherQuota)>>32 == 0 {
		return remaining*otherQuota < otherRemaining*quota
	}
	hi, lo := bits.Mul64(remaining, otherQuota)
	otherHi, otherLo := bits.Mul64(otherRemaining, quota)
	return hi < otherHi || hi == otherHi && lo < otherLo
}
