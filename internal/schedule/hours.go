package schedule

import (
	"fmt"
	"hash/crc32"
	"iter"
	"slices"
	"sort"
	"strings"
)

// weightOne is the weight 1. Weights are whole hundredths.
const weightOne = 100

// Hours are the open spans of every week, by the wall clock of one Zone. An hour that the clock
// shows twice counts twice, and one that it skips does not count. Many Schedules share one Hours.
type Hours struct {
	zone  *Zone
	spans []Span // in order; the last is an empty one at the end of the week
	top   int64  // the highest weight
	ticks int64  // of a week
	// bases has, for each of the zone's offsets, what to add to the position of a local time.
	bases []int64
	first [7 * 24]uint16 // for each hour of the week, the first span that ends after its start
	id    uint32
	text  []string
}

// Span is an open part of the week.
type Span struct {
	From, To int64 // microseconds since Monday began
	Weight   int64 // in hundredths
	Before   int64 // the ticks of the spans before it
}

// NewHours reads one or more texts such as "mon-fri 09:00-17:00 weight=2". An error is a *Mistake.
func NewHours(text []string, zone *Zone) (*Hours, error) {
	spans, err := parseHours(text)
	if err != nil {
		return nil, err
	}
	h := &Hours{zone: zone}
	for _, line := range text {
		h.text = append(h.text, strings.Clone(line))
	}
	for _, s := range spans {
		h.top = max(h.top, s.Weight)
	}
	for i, s := range spans {
		spans[i].Before = h.ticks
		h.ticks += (s.To - s.From) * s.Weight / h.top
	}
	h.spans = slices.Concat(spans, []Span{{From: week, To: week, Before: h.ticks}})
	for i := range h.first {
		h.first[i] = uint16(sort.Search(len(spans), func(j int) bool { return spans[j].To > int64(i)*hour }))
	}
	h.bases = make([]int64, len(zone.offsets)-1)
	for i := 1; i < len(h.bases); i++ {
		// The position goes on from where it was, though the wall clock jumps.
		o := zone.offsets[i]
		before, _ := h.localPosition(o.from + zone.offsets[i-1].shift)
		after, _ := h.localPosition(o.from + o.shift)
		h.bases[i] = h.bases[i-1] + before - after
	}
	h.id = crc32.ChecksumIEEE(fmt.Append(nil, zone.name, spans))
	return h, nil
}

// spanAt returns the first span that ends after a time of the week.
func (h *Hours) spanAt(inWeek int64) *Span {
	i := h.first[uint64(inWeek)/hour]
	for h.spans[i].To <= inWeek {
		i++
	}
	return &h.spans[i]
}

func (h *Hours) localPosition(local int64) (ticks int64, open bool) {
	weeks := int64(uint64(local) / week)
	inWeek := local - weeks*week
	s := h.spanAt(inWeek)
	ticks = weeks*h.ticks + s.Before
	switch passed := inWeek - s.From; {
	case passed < 0:
		return ticks, false
	case s.Weight == h.top:
		return ticks + passed, true
	default:
		return ticks + passed*s.Weight/h.top, true
	}
}

func (h *Hours) position(t int64) (ticks int64, open bool) {
	i := h.zone.find(t)
	ticks, open = h.localPosition(t + h.zone.offsets[i].shift)
	return h.bases[i] + ticks, open
}

// time returns the first instant with this position, which is above that of after. It also reports
// whether that instant is sure to be open. It takes a step for each offset between the two.
func (h *Hours) time(ticks, after int64) (t int64, open bool) {
	for i := h.zone.find(after); ; i++ {
		t, open = h.timeUnder(i, ticks)
		if next := h.zone.offsets[i+1].from; t <= next {
			return t, open && t < next
		}
	}
}

// timeUnder is time, if the zone kept its offset i for good.
func (h *Hours) timeUnder(i int, ticks int64) (t int64, open bool) {
	ticks -= h.bases[i]
	weeks := (ticks - 1) / h.ticks
	ticks -= weeks * h.ticks
	s := &h.spans[sort.Search(len(h.spans)-1, func(j int) bool { return h.spans[j+1].Before >= ticks })]
	passed := ticks - s.Before
	if s.Weight != h.top {
		passed = (passed*h.top + s.Weight - 1) / s.Weight
	}
	return weeks*week + s.From + passed - h.zone.offsets[i].shift, s.From+passed < s.To
}

func (h *Hours) opening(t int64) int64 {
	for i := h.zone.find(t); ; i++ {
		inWeek := (t + h.zone.offsets[i].shift) % week
		from := h.spanAt(inWeek).From
		if from == week {
			from += h.spans[0].From
		}
		opens := t + max(from-inWeek, 0)
		t = h.zone.offsets[i+1].from
		if opens < t {
			return opens
		}
	}
}

// spanEnd returns when the span that is open at t ends, or the offset if that is sooner.
func (h *Hours) spanEnd(t int64) int64 {
	i := h.zone.find(t)
	inWeek := (t + h.zone.offsets[i].shift) % week
	return min(t+h.spanAt(inWeek).To-inWeek, h.zone.offsets[i+1].from)
}

// Week returns the spans in order, which the caller must not change, their highest weight, and their ticks.
func (h *Hours) Week() (spans []Span, top, ticks int64) {
	return h.spans[:len(h.spans)-1], h.top, h.ticks
}

// Stretch is a time in which the zone has one offset. In it, t+Shift counts the wall clock's
// microseconds from a Monday. The Position of t is Base plus the ticks of the weeks and spans up to that.
type Stretch struct{ From, Shift, Base int64 }

// Stretches yields, in order, those that have any time between from and to. s must have Hours.
func (s *Schedule) Stretches(from, to int64) iter.Seq[Stretch] {
	return func(yield func(Stretch) bool) {
		zone := s.hours.zone
		for i := zone.find(min(max(from, 0), lastTime)); i < len(s.hours.bases) && zone.offsets[i].from <= to; i++ {
			o := zone.offsets[i]
			if !yield(Stretch{o.from, o.shift, s.hours.bases[i] - s.origin}) {
				return
			}
		}
	}
}
