package fair

import (
	"math"
	"math/bits"
	"time"

	"github.com/weir/weir/internal/ratio"
)

// virtual is fair queueing's virtual time: units divided by a weight, in fixed point.
// It wraps around, so only differences have a meaning.
type virtual = int64

const (
	// A second's units, or the burst if that is more, are at most 1<<scaleBits of virtual time.
	scaleBits = 40
	// A unit is at most 1<<unitBits of it, so that a weight of 1,000 is still true within 1%.
	unitBits = 16
	// maxLead bounds how far a tag is above lo. Times MaxWeight, it fits an int64.
	maxLead = virtual(1) << 51
	// leastWidthUnits is the least distance from lo to hi.
	leastWidthUnits = 16
)

// bucketRule is the arithmetic of a Bucket.
//
// The lower half of the burst is cut into one band for each class, with a gap of one band between
// them. The first class has the lowest. As the bucket fills through a class's band, it serves tags
// from the class's lo up to its hi. What it holds above the band is spare, and pays for raising hi.
type bucketRule struct {
	burst, band int64
	calm        int64 // a request that leaves so many units is granted to anyone
	lag         int64 // nanoseconds by which lo follows hi
	classes     int
	leastWidth  virtual
	mostUnits   int64 // any more count as so many

	virtualPerUnit, nanosPerUnit, unitsPerNano ratio.Ratio
}

func newBucketRule(n int64, period time.Duration, burst int64, classes int) bucketRule {
	n = max(n, 1) // a limit of 0 denies before its guard is asked
	burst = max(burst, LeastBurst(classes))
	r := bucketRule{burst: burst, band: burst / int64(4*classes-2), calm: burst - burst/4, classes: classes}
	r.nanosPerUnit = ratio.New(uint64(period), uint64(n))
	r.unitsPerNano = ratio.New(uint64(n), uint64(period))
	span := ratio.Floor(uint64(max(burst, 100)), uint64(period), uint64(n))
	r.lag = int64(min(max(span, uint64(time.Second)), math.MaxInt64) / 4)
	scale := max(uint64(r.busyUnits()), 1<<(scaleBits-unitBits))
	r.virtualPerUnit = ratio.New(1<<scaleBits, scale)
	r.mostUnits = int64(min(ratio.Mul(scale, uint64(maxLead>>scaleBits)), math.MaxInt64))
	r.leastWidth = max(r.virtual(leastWidthUnits), leastWidthUnits)
	return r
}

// busyUnits returns a second's units, or the burst if that is more.
func (r *bucketRule) busyUnits() int64 {
	return max(r.burst, int64(r.unitsPerNano.Floor(uint64(time.Second))))
}

// virtual returns what units, which are not negative, count for at a weight of 1.
func (r *bucketRule) virtual(units int64) virtual {
	return virtual(r.virtualPerUnit.Floor(uint64(min(units, r.mostUnits))))
}

// step returns how far a positive number of units moves a tag.
func (r *bucketRule) step(units, weight int64) virtual {
	step := r.virtual(units)
	if weight > 1 {
		step = (step + weight/2) / weight
	}
	return max(step, 1)
}

// bandStart returns how many units are kept for the classes before this one.
func (r *bucketRule) bandStart(class int) int64 { return 2 * int64(class) * r.band }

// spills reports whether a bucket with this fill serves tenants whatever the tags of class are.
func (r *bucketRule) spills(class int, fill int64) bool {
	if class == r.classes-1 {
		return fill >= r.calm
	}
	return fill >= r.bandStart(class+1)
}

// judge decides a cost that would leave so many units. lead and width are how far the tenant's tag
// and its class's hi are above lo. It returns how far to raise hi, and a positive wait for a denial.
func (r *bucketRule) judge(who Who, lead, width virtual, cost, left int64) (raise virtual, wait int64) {
	depth := left - r.bandStart(who.Class)
	full := left+cost >= r.burst
	// While later classes are served, the bucket rises no further, and there may never be spare units.
	passedOver := who.Class < r.classes-1 && r.spills(who.Class, left+cost)
	if lead <= width {
		if full || depth >= 0 && (passedOver || !productAbove(lead, r.band, width, depth)) {
			return 0, 0
		}
		return 0, r.wait(lead, width, cost, left)
	}
	over, spare := lead-width, depth-r.band
	if full || spare > 0 && over*who.Weight <= r.virtual(spare) {
		// A step of some size lets most grants pass without writing hi.
		return max(over, (width-r.leastWidth)/32), 0
	}
	if passedOver {
		raise = max(over/2, min(over, r.step(cost, who.Weight)))
	}
	return raise, r.wait(lead, width, cost, left)
}

// productAbove reports whether a*b > c*d. None is negative.
func productAbove(a, b, c, d int64) bool {
	high, low := bits.Mul64(uint64(a), uint64(b))
	otherHigh, otherLow := bits.Mul64(uint64(c), uint64(d))
	return high > otherHigh || high == otherHigh && low > otherLow
}

// wait guesses when a denied tenant's turn comes: hi rises by about width in each lag. It is never so
// late that lo passes the tag, or that the bucket overflows, so a client that obeys it loses nothing.
func (r *bucketRule) wait(lead, width virtual, cost, left int64) int64 {
	untilCalm := r.nanos(min(r.calm, r.burst-cost) - left)
	guess := r.lag
	switch over := lead - width; {
	case over <= width/16:
		guess = r.lag / 16
	case over < width:
		guess = int64(ratio.Floor(uint64(r.lag), uint64(over), uint64(width)))
	}
	return min(max(guess, r.nanos(1)), untilCalm)
}

// nanos returns a time in which the bucket gains so many units. They are at most its burst.
func (r *bucketRule) nanos(units int64) int64 { return int64(r.nanosPerUnit.Floor(uint64(units))) + 1 }

// follow returns how far lo rises towards hi in some time: by 1 - exp(-elapsed/lag) of the way, nearly.
func (r *bucketRule) follow(width virtual, elapsed int64) virtual {
	way := max(width-r.leastWidth, 0)
	if elapsed/2 >= r.lag {
		return way
	}
	return virtual(ratio.Floor(uint64(way), uint64(elapsed), uint64(r.lag+elapsed/2)))
}

// forgive returns how far hi rises in a time when its class had units to spare. A tenant could have
// had all of those, so they pay off what it had before.
func (r *bucketRule) forgive(width virtual, elapsed int64) virtual {
	units := min(r.unitsPerNano.Floor(uint64(elapsed)), math.MaxInt64)
	return max(min(r.virtual(int64(units)), maxLead-width), 0)
}
