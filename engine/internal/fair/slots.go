package fair

import (
	"sync/atomic"
	"time"
)

const (
	// slotClasses is four priorities, each for listed tenants and for the others.
	slotClasses = 8
	// slotMemory is for how long a tenant or a class competes after its last request.
	slotMemory = int64(10 * time.Second)
)

// Slots shares an in-flight limit. While tenants compete, it keeps a few slots free, and gives
// those only to tenants that hold few. It takes no lock. The price is that weights hold only
// roughly, and that a race can give a tenant a slot more than its share.
//
// The limit is an argument, so one Slots serves a limit that moves, and passes from policy to policy.
type Slots struct {
	held       atomic.Pointer[holdings]
	rivalUntil atomic.Int64 // until then, more than one tenant competes
	classes    [slotClasses]slotClass
}

type slotClass struct {
	activeUntil atomic.Int64
	gain        atomic.Int64 // 0 stands for the highest
}

// Load is the state of an in-flight limit at one time.
type Load struct {
	Used, Limit int64
	Now         int64
}

// NewSlots returns Slots of which none are held.
func NewSlots() *Slots {
	s := new(Slots)
	s.Reset(0)
	return s
}

// Reset forgets who holds slots. From now on, Take and Free ignore grants with a lower stamp.
func (s *Slots) Reset(stamp uint64) { s.held.Store(&holdings{since: stamp}) }

// Admit reports whether who may take cost more slots. If it asks in earnest, it competes from now
// on. So call Admit also when the limit is full.
func (s *Slots) Admit(who Who, cost int64, load Load, earnest bool) bool {
	holdings := s.held.Load()
	held := holdings.ofTenant(who.Tenant)
	othersHold := held < load.Used
	if earnest {
		remember(&s.classes[who.Class].activeUntil, load.Now)
	}
	if earnest && othersHold {
		remember(&s.rivalUntil, load.Now)
	}
	rule := newSlotRule(load.Limit)
	gain := rule.bound(s.classes[who.Class].gain.Load())
	room := load.Limit - load.Used - s.reserve(rule, who.Class, gain, load.Now)
	if room < cost {
		return false
	}
	alone := !othersHold && load.Now >= s.rivalUntil.Load()
	if alone || rule.admits(held, who.Weight, room, gain) {
		return true
	}
	// What lower classes hold is this one's to take as it comes free. The last few slots
	// stay for tenants that hold little.
	return room > rule.margin/2 && rule.admits(held, who.Weight, room+holdings.below(who.Class), gain)
}

// remember moves until to slotMemory after now. It writes seldom, since every core reads the word.
func remember(until *atomic.Int64, now int64) {
	if until.Load() < now+slotMemory-slotMemory/100 {
		until.Store(now + slotMemory)
	}
}

// reserve returns the slots that a class must leave free for the classes above it.
//
// It counts those that are active, and the gain keeps one more margin free. In a crowd, such as one
// of made-up tenants, the gain cannot: nobody holds more than one slot. So that margin is reserved too.
func (s *Slots) reserve(rule slotRule, class int, gain, now int64) int64 {
	var above int64
	for i := range class {
		if now < s.classes[i].activeUntil.Load() {
			above++
		}
	}
	if class > 0 && rule.crowded(gain) {
		above++
	}
	return rule.reserve(above)
}

// Take notes that who holds more slots, by a grant with this stamp.
func (s *Slots) Take(who Who, slots int64, stamp uint64) { s.held.Load().add(who, slots, stamp) }

// Free notes that who has freed the slots of a grant with this stamp. load is from just before.
func (s *Slots) Free(who Who, slots int64, stamp uint64, load Load) {
	held := s.held.Load()
	held.add(who, -slots, stamp)

	word := &s.classes[who.Class].gain
	old := word.Load()
	var next int64
	if load.Now < s.rivalUntil.Load() {
		rule := newSlotRule(load.Limit)
		gain := rule.bound(old)
		// If the slots of lower classes counted as used, a flood of theirs would drive this gain
		// down, and so win more and more slots.
		room := load.Limit - load.Used + held.below(who.Class) - s.reserve(rule, who.Class, gain, load.Now)
		next = rule.adjust(gain, room)
	}
	if next != old {
		word.CompareAndSwap(old, next) // a lost race skips one small step
	}
}
