package fair

import (
	"sync/atomic"
	"time"
)

// Bucket shares a token bucket by weighted max-min fairness. It only ever denies: the token bucket's
// own word decides every grant, so a race here can cost fairness, but never passes the limit. It
// takes no lock, and allocates once for each class. Its price is that up to half of the burst is
// kept for tenants that have had little.
//
// Each tenant has a tag, which rises by cost/weight. Each class has two rising times, lo and hi.
// A tag below lo counts as lo, and one above hi must wait. hi rises only when there are units to
// spare, and so at the fair rate, with no count of tenants. lo follows it.
type Bucket struct {
	nextTick atomic.Int64
	rule     bucketRule
	classes  []bucketClass
}

type bucketClass struct {
	lo, hi atomic.Int64
	tags   atomic.Pointer[tags] // nil until it is first contended
}

// Intent is what a caller of Admit does if it is admitted.
type Intent uint8

// The intents.
const (
	Look  Intent = iota // nothing
	Pass                // it goes ahead, and any units are charged later
	Spend               // it goes ahead, and Admit charges its cost
)

// NewBucket returns a Bucket for n units in each period.
func NewBucket(n int64, period time.Duration, burst int64, classes int) *Bucket {
	b := &Bucket{rule: newBucketRule(n, period, burst, classes), classes: make([]bucketClass, classes)}
	for i := range b.classes {
		b.classes[i].hi.Store(b.rule.leastWidth)
	}
	b.nextTick.Store(b.tickEvery())
	return b
}

// Calm reports whether units that leave so many are free to anyone, and are charged to no tag.
func (b *Bucket) Calm(left int64) bool { return left >= b.rule.calm }

// Skips reports whether Admit would admit anyone, and change nothing.
func (b *Bucket) Skips(left, now int64) bool { return b.Calm(left) && now < b.nextTick.Load() }

// Admit returns 0 if who may have a cost that would leave so many units, and otherwise how long to wait.
func (b *Bucket) Admit(who Who, cost, left, now int64, intent Intent) (wait int64) {
	if due := b.nextTick.Load(); now >= due {
		b.tick(due, now, left+cost)
	}
	if b.Calm(left) {
		return 0
	}
	class := &b.classes[who.Class]
	lo := class.lo.Load() // before hi, so that it is below that
	hi := class.hi.Load()
	tag := class.find(who.Tenant)
	raise, wait := b.rule.judge(who, leadOf(tag, lo), hi-lo, cost, left)
	if raise > 0 && intent != Look {
		// If this fails, another caller has raised hi for the same spare units.
		class.hi.CompareAndSwap(hi, hi+raise)
	}
	if wait > 0 || intent != Spend {
		return wait
	}
	if tag == nil {
		tag = b.insert(class, who.Tenant, lo)
	}
	moveTag(tag, lo, b.rule.step(cost, who.Weight))
	return 0
}

// Charge adds units to what who has had, or takes negative ones off.
func (b *Bucket) Charge(who Who, units int64) {
	class := &b.classes[who.Class]
	lo, tag := class.lo.Load(), class.find(who.Tenant)
	switch {
	case units > 0 && tag == nil:
		moveTag(b.insert(class, who.Tenant, lo), lo, b.rule.step(units, who.Weight))
	case units > 0:
		moveTag(tag, lo, b.rule.step(units, who.Weight))
	case units < 0 && tag != nil:
		moveTag(tag, lo, -b.rule.step(-units, who.Weight))
	}
}

// OwedMost reports whether no tenant can be owed more than who.
func (b *Bucket) OwedMost(who Who) bool {
	first := &b.classes[0]
	return who.Class == 0 && leadOf(first.find(who.Tenant), first.lo.Load()) == 0
}

func (c *bucketClass) find(tenant uint32) *virtual {
	if t := c.tags.Load(); t != nil {
		return t.find(tenant)
	}
	return nil
}

func (b *Bucket) insert(c *bucketClass, tenant uint32, lo virtual) *virtual {
	if c.tags.Load() == nil {
		fresh := newTags(b.rule.busyUnits(), lo)
		c.tags.CompareAndSwap(nil, &fresh)
	}
	return c.tags.Load().insert(tenant, lo)
}

func (b *Bucket) tickEvery() int64 { return b.rule.lag / 8 }

// liftBits says how often old tags are lifted: eight times in a wrap, which takes 194 days or more.
const liftBits = 61

// tick moves every class on to now, unless another caller does.
func (b *Bucket) tick(due, now, fill int64) {
	if !b.nextTick.CompareAndSwap(due, now+b.tickEvery()) {
		return
	}
	elapsed := now - due + b.tickEvery()
	for i := range b.classes {
		class := &b.classes[i]
		lo := class.lo.Load()
		hi := class.hi.Load()
		if b.rule.spills(i, fill) {
			hi = class.hi.Add(b.rule.forgive(hi-lo, elapsed))
		}
		next := lo + b.rule.follow(hi-lo, elapsed)
		// A caller that stalled here until a later tick must not move lo back.
		class.lo.CompareAndSwap(lo, next)
		if t := class.tags.Load(); t != nil && next>>liftBits != lo>>liftBits {
			t.lift(next)
		}
	}
}
