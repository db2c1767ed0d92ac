package weirredis

import (
	"encoding/binary"
	"time"

	"github.com/weir/weir/engine"
)

// The schedules of paced limits end a script's argument, after a byte that is no check's kind. A check
// that has one sends its place, negated, as the fifth number of its receipt. lua/schedule.lua reads it:
//
//	schedule: ID, start, end, ticks of a week, highest weight, number of stretches, number of spans;
//	          the stretches; the spans
//	stretch:  from, shift, base
//	span:     from and to in minutes (2 bytes each), weight (4 bytes), ticks before it
const schedulesMark = 0xff

// longestClosed is more microseconds than hours stay closed, even if daylight saving skips their only span.
const longestClosed = int64(22 * 24 * time.Hour / time.Microsecond)

// appendSchedules ends an argument with the schedules of its checks, if they have any.
func appendSchedules(b []byte, checks []engine.Check) []byte {
	marked := false
	for i := range checks {
		if checks[i].Schedule == nil {
			continue
		}
		if !marked {
			b = append(b, schedulesMark)
			marked = true
		}
		check := b[headerSize+i*checkSize:][:checkSize]
		edges := string(check[edgesPlace:][:4*numberSize])
		appendNumbers(check[:checkSize-2*numberSize], -int64(len(b)+1)) // in place; Lua counts from 1
		b = appendSchedule(b, checks[i].Schedule, int64(numberAt(edges, 0)), int64(numberAt(edges, 3)))
	}
	return b
}

// edgesPlace is where the four edges of a calendar start in a check.
const edgesPlace = checkSize - receiptSize - 4*numberSize

// appendSchedule appends what a script needs of s for the times between from and to, and the next opening.
func appendSchedule(b []byte, s *engine.Schedule, from, to int64) []byte {
	start, end := s.Flight()
	b = appendNumbers(b, int64(s.ID()), start, end)
	if s.Hours() == nil {
		return appendNumbers(b, 0, 0, 0, 0)
	}
	spans, top, ticks := s.Hours().Week()
	b = appendNumbers(b, ticks, top)
	countPlace := len(b)
	b = appendNumbers(b, 0, int64(len(spans)))
	var count int64
	for stretch := range s.Stretches(min(max(from, start), end), min(max(to, start), end)+longestClosed) {
		b = appendNumbers(b, stretch.From, stretch.Shift, stretch.Base)
		count++
	}
	appendNumbers(b[:countPlace], count) // in place
	const minute = int64(time.Minute / time.Microsecond)
	for _, span := range spans {
		b = binary.LittleEndian.AppendUint16(b, uint16(span.From/minute))
		b = binary.LittleEndian.AppendUint16(b, uint16(span.To/minute))
		b = binary.LittleEndian.AppendUint32(b, uint32(span.Weight))
		b = appendNumbers(b, span.Before)
	}
	return b
}
