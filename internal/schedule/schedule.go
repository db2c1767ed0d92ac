// Package schedule maps time to the weighted time of a flight and its hours, and back. It reads
// no clock, and all of its values are immutable.
//
// Times are Unix microseconds. Weighted time is a position, in ticks. A tick is a microsecond at
// the highest weight of the hours. So positions never run faster than time, each of them is
// reached at some microsecond, and all fit in the doubles that a store counts with.
package schedule

import (
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strings"
	"time"
)

const (
	// Never is the opening of a Schedule that has ended.
	Never int64 = math.MaxInt64
	// lastTime is the start of the year 2200, at which every Schedule ends.
	lastTime = 7_258_118_400_000_000

	minute = 60_000_000
	hour   = 60 * minute
	day    = 24 * hour
	week   = 7 * day
)

// Text is a Schedule as a tenant's settings give it. Each part may be empty.
type Text struct {
	Start, End string
	Hours      []string
}

// IsZero reports whether t has no part.
func (t Text) IsZero() bool { return t.Start == "" && t.End == "" && len(t.Hours) == 0 }

// Mistake is a mistake in one part of a Text.
type Mistake struct {
	Path  []string // "start", "end" or "hours", which an index may follow
	Cause error
}

func (m *Mistake) Error() string { return strings.Join(m.Path, ".") + ": " + m.Cause.Error() }

// Schedule is a flight, and the hours within it. Its size does not depend on the flight's length.
type Schedule struct {
	start, end int64
	origin     int64  // the hours' position at start
	hours      *Hours // nil for all hours
	id         uint32

	startText, endText string
}

// New reads the dates of a flight, which may be empty. hours is nil for all hours. An error is a *Mistake.
func New(start, end string, zone *time.Location, hours *Hours) (s *Schedule, err error) {
	s = &Schedule{end: lastTime, hours: hours, startText: strings.Clone(start), endText: strings.Clone(end)}
	if start != "" {
		s.start, err = parseDate(start, zone, 0)
		if err != nil {
			return nil, &Mistake{[]string{"start"}, err}
		}
	}
	if end != "" {
		s.end, err = parseDate(end, zone, 1)
		if err != nil {
			return nil, &Mistake{[]string{"end"}, err}
		}
	}
	if s.end <= s.start {
		return nil, &Mistake{[]string{"end"}, fmt.Errorf("the end, %q, is not after the start, %q", end, start)}
	}
	var hoursID uint32
	if hours != nil {
		s.origin, _ = hours.position(s.start)
		hoursID = hours.id
	}
	if s.Opening(s.start) == Never {
		return nil, &Mistake{[]string{"hours"}, fmt.Errorf("none of the hours is between the start, %q, and the end, %q", start, end)}
	}
	s.id = max(crc32.ChecksumIEEE(fmt.Append(nil, s.start, s.end, hoursID)), 1)
	return s, nil
}

// Closed returns a Schedule that is never open. Its Text is zero.
func Closed() *Schedule { return &Schedule{id: 1} }

// Text returns what s was made from. s may be nil.
func (s *Schedule) Text() Text {
	if s == nil {
		return Text{}
	}
	t := Text{Start: s.startText, End: s.endText}
	if s.hours != nil {
		t.Hours = slices.Clone(s.hours.text)
	}
	return t
}

// Equal reports whether s and o have one flight and share their Hours. Either may be nil.
func (s *Schedule) Equal(o *Schedule) bool {
	return s == o || s != nil && o != nil && s.start == o.start && s.end == o.end && s.hours == o.hours
}

// ID is a hash of what s means, which is the same in every process. It is 0 only if s is nil.
func (s *Schedule) ID() uint32 {
	if s == nil {
		return 0
	}
	return s.id
}

// Flight returns the first instant, and the one after the last. Without dates they are in 1970 and 2200.
func (s *Schedule) Flight() (start, end int64) { return s.start, s.end }

// Hours returns nil if s has all hours.
func (s *Schedule) Hours() *Hours { return s.hours }

// Ticks returns the ticks that so many microseconds have at weight 1.
func (s *Schedule) Ticks(micros int64) int64 {
	if s.hours == nil {
		return micros
	}
	return micros * weightOne / s.hours.top
}

// Position returns the ticks from the start of the flight to t, and whether s is open at t.
func (s *Schedule) Position(t int64) (ticks int64, open bool) {
	within := min(max(t, s.start), s.end)
	inFlight := t >= s.start && t < s.end
	if s.hours == nil {
		return within - s.start, inFlight
	}
	ticks, open = s.hours.position(within)
	return ticks - s.origin, open && inFlight
}

// Time returns the first instant of the flight whose Position is ticks or more, or else its end.
func (s *Schedule) Time(ticks int64) int64 {
	if s.hours == nil || ticks <= 0 {
		return min(s.start+max(ticks, 0), s.end)
	}
	t, _ := s.hours.time(s.origin+ticks, s.start)
	return min(t, s.end)
}

// OpeningAt is Opening(Time(ticks)), but quicker. The Position of after must be under ticks.
func (s *Schedule) OpeningAt(ticks, after int64) int64 {
	if s.hours == nil {
		return s.Opening(s.Time(ticks))
	}
	t, open := s.hours.time(s.origin+ticks, min(max(after, s.start), s.end))
	if open && t < s.end {
		return t
	}
	return s.Opening(t)
}

// Opening returns the first instant from t on at which s is open, or Never.
func (s *Schedule) Opening(t int64) int64 {
	t = max(t, s.start)
	if s.hours != nil && t < s.end {
		t = s.hours.opening(t)
	}
	if t >= s.end {
		return Never
	}
	return t
}

// OpenUntil returns t if s is closed at t. Otherwise s stays open, at one weight, until the time that it returns.
func (s *Schedule) OpenUntil(t int64) int64 {
	switch _, open := s.Position(t); {
	case !open:
		return t
	case s.hours == nil:
		return s.end
	}
	return min(s.hours.spanEnd(t), s.end)
}
