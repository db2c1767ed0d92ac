// Package calendar numbers the days, weeks or months of a time zone.
package calendar

import (
	"sort"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/state"
)

// Unit is the length of a period.
type Unit uint8

// The units. Weeks start on Monday.
const (
	Day Unit = iota + 1
	Week
	Month
)

func (u Unit) String() string { return [...]string{Day: "day", Week: "week", Month: "month"}[u] }

// ParseUnit returns the unit with this name, or 0.
func ParseUnit(name string) Unit {
	for u := Day; u <= Month; u++ {
		if name == u.String() {
			return u
		}
	}
	return 0
}

const (
	secondsPerDay = 24 * 60 * 60
	// first is the number of the period that holds the origin.
	first = 2
	// A cached edge is | period: 16 bits | seconds since the origin's second |.
	secondBits = 48
)

// Calendar divides time into periods that start when the wall clock first shows
// their first day. They never move back, even if the wall clock does. It
// implements state.Windows.
type Calendar struct {
	unit       Unit
	zone       *time.Location
	billingDay int
	wall       *clock.Wall
	nanos      int64 // of the origin, within its second
	shift      int64 // from a period's ordinal to its number

	// The edges of the latest period asked for. They are a pair if their numbers
	// are consecutive.
	from, to atomic.Int64
}

// New returns a Calendar for times counted from wall's origin. Months start on
// billingDay, or on their last day if they are shorter.
func New(unit Unit, zone *time.Location, billingDay int, wall *clock.Wall) *Calendar {
	origin := wall.Origin()
	c := &Calendar{unit: unit, zone: zone, billingDay: billingDay, wall: wall, nanos: int64(origin.Nanosecond())}
	c.shift = first - c.ordinal(origin)
	return c
}

// Zone returns the name of the time zone.
func (c *Calendar) Zone() string { return c.zone.String() }

// BillingDay returns the day on which months start.
func (c *Calendar) BillingDay() int { return c.billingDay }

// Bounds returns the period that holds t.
func (c *Calendar) Bounds(t time.Time) (start, end time.Time) {
	i := c.ordinal(t)
	return time.Unix(c.start(i), 0), time.Unix(c.start(i+1), 0)
}

// Count bounds the numbers that Index gives.
func (c *Calendar) Count() uint64 { return uint64(state.Horizon/int64(24*time.Hour)) + first + 4 }

// Cached is Index for a t in the latest period asked for, and otherwise 0.
func (c *Calendar) Cached(t int64) uint64 {
	from, to := c.from.Load(), c.to.Load()
	ahead, fresh := c.wall.Cached(t)
	if t += c.nanos + ahead; !fresh || to>>secondBits-from>>secondBits != 1 || t < sinceSecond(from) || t >= sinceSecond(to) {
		return 0
	}
	return uint64(from >> secondBits)
}

// Index returns the number of the period that holds t, or 0 for the distant past.
func (c *Calendar) Index(t int64) uint64 {
	if number := c.Cached(t); number != 0 {
		return number
	}
	i := c.ordinal(c.wall.Time(t))
	if i+c.shift < first {
		return uint64(max(i+c.shift, 0))
	}
	c.from.Store(c.edge(i))
	c.to.Store(c.edge(i + 1))
	return uint64(i + c.shift)
}

// Start returns the first instant of a period.
func (c *Calendar) Start(number uint64) int64 {
	ahead, _ := c.wall.Cached(0)
	for _, edge := range [...]int64{c.to.Load(), c.from.Load()} {
		if edge != 0 && uint64(edge>>secondBits) == number {
			return sinceSecond(edge) - c.nanos - ahead
		}
	}
	return sinceSecond(c.edge(int64(number)-c.shift)) - c.nanos - ahead
}

func (c *Calendar) edge(ordinal int64) int64 {
	return (ordinal+c.shift)<<secondBits | (c.start(ordinal)-c.wall.Origin().Unix())&(1<<secondBits-1)
}

// sinceSecond returns an edge in nanoseconds since the origin's second.
func sinceSecond(edge int64) int64 { return edge << (64 - secondBits) >> (64 - secondBits) * 1e9 }

// ordinal counts the periods from 1970, or for months from year 0, up to t.
func (c *Calendar) ordinal(t time.Time) int64 {
	i := t.Unix() / secondsPerDay
	switch c.unit {
	case Week:
		i /= 7
	case Month:
		year, month, _ := t.UTC().Date()
		i = int64(year)*12 + int64(month) - 1
	}
	for c.start(i) > t.Unix() {
		i--
	}
	for c.start(i+1) <= t.Unix() {
		i++
	}
	return i
}

// start returns the Unix time at which a period starts.
func (c *Calendar) start(ordinal int64) int64 {
	switch c.unit {
	case Week:
		// 1970 began on a Thursday.
		return c.reach((ordinal*7 - 3) * secondsPerDay)
	case Month:
		month := time.Month(ordinal + 1)
		days := time.Date(0, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
		return c.reach(time.Date(0, month, min(c.billingDay, days), 0, 0, 0, 0, time.UTC).Unix())
	}
	return c.reach(ordinal * secondsPerDay)
}

// reach returns the first Unix time at which the wall clock shows wall or later.
// time.Date will not do: a day may have two midnights, or none, and it does not
// say which instant it picks.
func (c *Calendar) reach(wall int64) int64 {
	offset := func(t int64) int64 {
		_, seconds := time.Unix(t, 0).In(c.zone).Zone()
		return int64(seconds)
	}
	before, after := offset(wall-secondsPerDay), offset(wall+secondsPerDay)
	if offset(wall-before) == before {
		return wall - before
	}
	if offset(wall-after) == after {
		return wall - after
	}
	// The clock jumps over wall.
	from := wall - after
	return from + int64(sort.Search(int(after-before), func(i int) bool { return offset(from+int64(i)) == after }))
}
