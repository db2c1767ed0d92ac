package weirredis

import (
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/engine"
)

// kind numbers the files in lua that hold an algorithm.
type kind uint8

const (
	bucket kind = iota
	window
	ring
	log
	inFlight
	paced
	total
	kindCount
)

// most bounds the numbers of a limit, so that a sum of two is exact in a double.
const most = 1 << 52

// limit is a Check as its algorithm in Lua takes it.
type limit struct {
	kind   kind
	n      int64
	params [4]int64
}

// limitOf translates c, or says why Lua could not enforce it exactly.
func (s *Store) limitOf(c *engine.Check, now time.Time) (limit, error) {
	l, per := limit{n: c.N}, c.Period.Microseconds()
	switch c.Algorithm {
	case "token-bucket", "leaky-bucket":
		return bucketOf(c)
	case "fixed-window":
		l.kind, l.params[0] = window, per
	case "calendar", "paced":
		if now.IsZero() {
			now = time.Now()
		}
		start, end := c.Calendar(now)
		before, _ := c.Calendar(start.Add(-1))
		_, after := c.Calendar(end)
		l.kind, l.params = window, [4]int64{before.UnixMicro(), start.UnixMicro(), end.UnixMicro(), after.UnixMicro()}
		if c.Algorithm == "paced" {
			l.kind = paced
		}
	case "sliding-window":
		l.kind, l.params = ring, [4]int64{per, int64(c.Slots)}
		if per < int64(c.Slots) {
			return l, errors.New("a sub-window must last a microsecond or more")
		}
	case "sliding-log":
		l.kind, l.params[0] = log, per
	case "total":
		l.kind = total
	case "in-flight":
		l.kind, l.params[0] = inFlight, s.lease.Microseconds()
	default:
		return l, fmt.Errorf("the algorithm %q is unknown: upgrade weirredis", c.Algorithm)
	}
	if c.Period%time.Microsecond != 0 {
		return l, fmt.Errorf("a window must be whole microseconds, got %v", c.Period)
	}
	return l, exact("n", c.N)
}

// partsOf returns the files in lua that c needs.
func partsOf(l limit, c *engine.Check) parts {
	set := parts(1) << l.kind
	switch l.kind {
	case paced:
		set |= 1 << window // which keeps its count
	case log:
		set |= withOldLog
	}
	if c.Schedule != nil {
		set |= withSchedules
	}
	if c.Keep {
		set |= withKeep
	}
	if c.Share != nil {
		set |= fairParts(l.kind)
	}
	return set
}

func bucketOf(c *engine.Check) (limit, error) {
	n, per := c.N, c.Period.Microseconds()
	size := c.Burst
	var leaky int64
	if n == 0 {
		size = 0
	}
	if c.Algorithm == "leaky-bucket" {
		leaky = 1
	}
	err := errors.Join(exact("n", n), exact("the burst", size))
	if err == nil && c.Period%time.Microsecond != 0 {
		n, per = n*1000, c.Period.Nanoseconds()
		if n >= most || per >= most {
			err = fmt.Errorf("at this rate the period must be whole microseconds, got %v", c.Period)
		}
	}
	return limit{bucket, n, [4]int64{per, size, leaky}}, err
}

func exact(name string, n int64) error {
	if n >= most {
		return fmt.Errorf("%s is %d, and the most that Redis counts exactly is %d", name, n, int64(most-1))
	}
	return nil
}
