package main

import (
	"errors"
	"time"

	"github.com/weir/weir"
)

// How often one user may see one campaign.
const (
	hourlyCap = 3
	dailyCap  = 10
)

// pair is a user and a campaign. A fixed-size key needs no string to be built.
type pair = [2]uint64

// caps are the frequency caps. Sliding logs make them exact: no hour holds a fourth ad.
type caps struct{ hour, day *weir.Limiter[pair] }

func newCaps(opts ...weir.Option) (*caps, error) {
	hour, hourErr := weir.New[pair](weir.SlidingLog(hourlyCap, time.Hour), opts...)
	day, dayErr := weir.New[pair](weir.SlidingLog(dailyCap, 24*time.Hour), opts...)
	return &caps{hour, day}, errors.Join(hourErr, dayErr)
}

// open reports which candidates user may still see. It charges and allocates nothing.
func (c *caps) open(user uint64, candidates *[candidateCount]campaign) (open [candidateCount]bool) {
	var keys [candidateCount]pair
	for i := range candidates {
		keys[i] = pair{user, candidates[i].id}
	}
	var today [candidateCount]bool
	c.hour.PeekBatch(keys[:], open[:])
	c.day.PeekBatch(keys[:], today[:])
	for i := range open {
		open[i] = open[i] && today[i]
	}
	return open
}

// charge counts one ad against both caps, or against neither. It can refuse a pair
// that open has just passed, since another auction may have charged it meanwhile.
func (c *caps) charge(key pair) bool {
	hour := c.hour.Take(key, 1)
	if !hour.Allowed {
		return false
	}
	if !c.day.Allow(key) {
		_ = c.hour.Settle(key, &hour, 0) // a refund cannot fail
		return false
	}
	return true
}
