package model

import (
	"math/big"
	"time"
)

func (k *Key) drain(elapsed time.Duration) {
	drained := mul(k.limit.Rate(), whole(int64(elapsed)))
	switch {
	case drained.Sign() == 0:
		return
	case k.drift == nil && k.used.Sign() == 0:
		return
	case k.drift == nil:
		k.drift = whole(0)
	}
	if drained.Cmp(add(k.used, k.slack())) >= 0 {
		k.drift = nil // A real bucket is idle too, and has forgotten its rounding.
	}
	k.used = positive(sub(k.used, drained))
}

func (k *Key) untilDrained(units *big.Rat) time.Duration {
	switch {
	case units.Sign() == 0:
		return 0
	case k.limit.N == 0:
		return Never
	}
	return k.wait(quo(units, k.limit.Rate()))
}

// delay returns the wait for a turn: until the outlet is free, or until the
// tokens are there.
func (k *Key) delay(cost int64) time.Duration {
	if k.limit.Algorithm == LeakyBucket {
		return k.untilDrained(k.used)
	}
	return k.untilDrained(k.excess(cost))
}

func (k *Key) bucketRetry(cost int64, maxWait time.Duration) time.Duration {
	delay := k.delay(cost)
	if delay == Never {
		return Never
	}
	retry := max(delay-maxWait, 0)
	if k.limit.Algorithm == LeakyBucket {
		return max(retry, k.untilDrained(k.excess(cost)))
	}
	return retry
}

// mark names a bucket's state. At one rate it stays the same as the bucket drains.
func (k *Key) mark() *big.Rat { return add(k.used, mul(k.limit.Rate(), unixNano(k.now))) }

// holdsTurn reports whether later grants may be queued behind g.
func (k *Key) holdsTurn(g Grant) bool {
	return k.limit.Algorithm == LeakyBucket || g.due.After(k.now)
}

func (k *Key) isNewest(g Grant) bool {
	return g.rate.Cmp(k.limit.Rate()) == 0 && g.mark.Cmp(k.mark()) == 0
}

// refund gives back no more than is left of the debt that g left, had that drained at the
// faster of g's rate and the present one.
func (k *Key) refund(g Grant, units *big.Rat) {
	drained := mul(greater(g.rate, k.limit.Rate()), whole(int64(k.now.Sub(g.at))))
	left := sub(g.debt, drained)
	rounding := add(g.slack, add(k.tick(k.limit), lesser(greater(g.rate, k.limit.Rate()), whole(1))))
	if (drained.Sign() > 0 || k.drift != nil) && left.Cmp(add(units, rounding)) < 0 && add(left, rounding).Sign() > 0 {
		k.drift = add(k.slack(), rounding) // A real bucket rounds what is left.
	}
	k.used = positive(sub(k.used, lesser(units, positive(left))))
}
