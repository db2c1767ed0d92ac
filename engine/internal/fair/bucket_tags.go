package fair

import (
	"math/bits"
	"sync/atomic"
)

const (
	ways                = 5
	leastSets, mostSets = 1 << 6, 1 << 14 // 4 KiB to 1 MiB
)

// tags holds the tags of one class. Only those above lo matter, so it has a fixed size, and a new
// tenant takes the place of the lowest tag in its set. That forgives the tenant which has had least.
type tags []tagSet

// tagSet is one cache line. Its fields are read and written atomically.
type tagSet struct {
	tags    [ways]virtual
	tenants [ways]uint32
	_       uint32
}

// newTags returns room for at least so many tenants, within the bounds, with all tags at lo.
func newTags(tenants int64, lo virtual) tags {
	sets := min(max(tenants/4, leastSets), mostSets)
	t := make(tags, 1<<bits.Len64(uint64(sets-1)))
	for i := range t {
		for way := range ways {
			t[i].tags[way] = lo
		}
	}
	return t
}

func (t tags) set(tenant uint32) *tagSet { return &t[int(tenant&uint32(len(t)-1))] }

// find returns a tenant's tag, or nil.
func (t tags) find(tenant uint32) *virtual {
	set := t.set(tenant)
	for way := range ways {
		if atomic.LoadUint32(&set.tenants[way]) == tenant {
			return &set.tags[way]
		}
	}
	return nil
}

// insert gives a tenant a tag at lo. Two that race for one place can lose or swap one charge.
func (t tags) insert(tenant uint32, lo virtual) *virtual {
	set := t.set(tenant)
	lowest, itsLead := 0, 2*maxLead
	for way := 0; way < ways && itsLead > 0; way++ {
		if lead := atomic.LoadInt64(&set.tags[way]) - lo; lead < itsLead {
			lowest, itsLead = way, lead
		}
	}
	if itsLead > 0 {
		atomic.StoreInt64(&set.tags[lowest], lo)
	}
	atomic.StoreUint32(&set.tenants[lowest], tenant)
	return &set.tags[lowest]
}

// lift brings the tags that are below lo up to it. Half a wrap later, they would seem to be above.
func (t tags) lift(lo virtual) {
	for i := range t {
		for way := range ways {
			moveTag(&t[i].tags[way], lo, 0)
		}
	}
}

// leadOf returns how far a tag, which may be nil, is above lo.
func leadOf(tag *virtual, lo virtual) virtual {
	if tag == nil {
		return 0
	}
	return min(max(atomic.LoadInt64(tag)-lo, 0), maxLead)
}

// moveTag moves a tag from where it is, or from lo: a tenant saves nothing up while it is away.
func moveTag(tag *virtual, lo, by virtual) {
	for {
		old := atomic.LoadInt64(tag)
		lead := min(max(old-lo, 0)+by, maxLead)
		// A plain store would forget a charge that the tenant's other caller has made in between.
		if atomic.CompareAndSwapInt64(tag, old, lo+lead) {
			return
		}
	}
}
