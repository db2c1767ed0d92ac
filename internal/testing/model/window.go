package model

import (
	"math/big"
	"slices"
	"time"
)

// entry is units that stop counting together. The windows and the log differ
// only in when that is.
type entry struct {
	expires time.Time
	units   *big.Rat
}

// expiry returns when a unit charged now stops counting.
func (k *Key) expiry() time.Time {
	if k.limit.Algorithm == SlidingLog {
		return k.now.Add(k.limit.Period)
	}
	width, counted := whole(int64(k.limit.Period)), int64(1)
	if k.limit.Algorithm == SlidingWindow {
		slots := int64(k.limit.Slots)
		width, counted = quo(width, whole(slots)), slots+1
	}
	now := unixNano(k.now)
	current := new(big.Rat).SetInt(floor(quo(now, width)))
	end := mul(add(current, whole(counted)), width)
	return k.now.Add(time.Duration(ceil(sub(end, now)).Int64()))
}

func (k *Key) record(units *big.Rat) {
	expires := k.expiry()
	if last := len(k.entries) - 1; last >= 0 && k.entries[last].expires.Equal(expires) {
		k.entries[last].units = add(k.entries[last].units, units)
		return
	}
	k.entries = append(k.entries, entry{expires, units})
}

// erase removes up to units from the entry with the given expiry, if any.
func (k *Key) erase(expires time.Time, units *big.Rat) {
	i := slices.IndexFunc(k.entries, func(e entry) bool { return e.expires.Equal(expires) })
	if i < 0 {
		return
	}
	units = lesser(units, k.entries[i].units)
	k.used = sub(k.used, units)
	k.entries[i].units = sub(k.entries[i].units, units)
	if k.entries[i].units.Sign() == 0 {
		k.entries = slices.Delete(k.entries, i, i+1)
	}
}

func (k *Key) expire() {
	for len(k.entries) > 0 && !k.entries[0].expires.After(k.now) {
		k.erase(k.entries[0].expires, k.entries[0].units)
	}
}

func (k *Key) keepNewest(units *big.Rat) {
	for k.used.Cmp(units) > 0 {
		k.erase(k.entries[0].expires, sub(k.used, units))
	}
}

// untilExpired returns the wait until the oldest units have stopped counting.
func (k *Key) untilExpired(units *big.Rat) time.Duration {
	at := k.now
	for i := 0; units.Sign() > 0; i++ {
		at, units = k.entries[i].expires, sub(units, k.entries[i].units)
	}
	return k.wait(whole(int64(at.Sub(k.now))))
}
