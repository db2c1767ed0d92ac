// Package ratio scales integers by exact fractions.
package ratio

import (
	"math"
	"math/bits"
)

// Ratio multiplies by num/den without dividing.
type Ratio struct {
	// num/den as a 64.128 fixed-point number, rounded up. Multiplied by any x,
	// the excess is under 2^-64 and so under 1/den: too little to reach the
	// next integer.
	whole, high, low uint64
	num, den         uint64
}

// New returns num/den. den must be positive, and for Reach so must num.
func New(num, den uint64) Ratio {
	high, rem := bits.Div64(num%den, 0, den)
	low, rem := bits.Div64(rem, 0, den)
	low, carry := bits.Add64(low, min(rem, 1), 0)
	return Ratio{whole: num / den, high: high + carry, low: low, num: num, den: den}
}

// Terms returns what New was given.
func (r *Ratio) Terms() (num, den uint64) { return r.num, r.den }

// Equal reports whether r and o are the same fraction, however they were written.
func (r *Ratio) Equal(o *Ratio) bool { return r.whole == o.whole && r.high == o.high && r.low == o.low }

// Floor returns x*num/den rounded down. The result must fit.
func (r *Ratio) Floor(x uint64) uint64 {
	top, mid := bits.Mul64(x, r.high)
	low, _ := bits.Mul64(x, r.low)
	_, carry := bits.Add64(mid, low, 0)
	return x*r.whole + top + carry
}

// Reach returns the least x for which Floor(x) >= y, saturating at MaxInt64.
func (r *Ratio) Reach(y uint64) int64 {
	return int64(min(Ceil(y, r.den, r.num), math.MaxInt64))
}

// Ceil returns a*b/c rounded up, saturating at MaxUint64.
func Ceil(a, b, c uint64) uint64 {
	hi, lo := bits.Mul64(a, b)
	if hi >= c {
		return math.MaxUint64
	}
	q, rem := bits.Div64(hi, lo, c)
	return Add(q, min(rem, 1))
}

// Floor returns a*b/c rounded down, saturating at MaxUint64.
func Floor(a, b, c uint64) uint64 {
	hi, lo := bits.Mul64(a, b)
	if hi >= c {
		return math.MaxUint64
	}
	q, _ := bits.Div64(hi, lo, c)
	return q
}

// Add returns a+b, saturating at MaxUint64.
func Add(a, b uint64) uint64 {
	sum, carry := bits.Add64(a, b, 0)
	return sum | -carry
}

// Mul returns a*b, saturating at MaxUint64.
func Mul(a, b uint64) uint64 {
	hi, lo := bits.Mul64(a, b)
	if hi != 0 {
		return math.MaxUint64
	}
	return lo
}

// Sub returns a-b, saturating at 0.
func Sub(a, b uint64) uint64 { return a - min(a, b) }
