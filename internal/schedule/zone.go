package schedule

import "time"

// blockBits makes a block of time about 100 days long, so that few offsets start in one.
const blockBits = 43

// Zone lists a time zone's offsets from 1970 to 2200, and finds one in constant time.
type Zone struct {
	name    string
	offsets []offset                        // the last one starts Never
	first   [lastTime>>blockBits + 1]uint16 // the offset at the start of each block
}

// offset holds from a time until the next one starts.
type offset struct {
	from int64
	// shift turns a time into a local one, which counts the wall clock's microseconds from a Monday in 1969.
	shift int64
}

// sinceMonday is from that Monday to 1970. It keeps local times positive in every zone.
const sinceMonday = 3 * day

// NewZone lists the offsets of zone.
func NewZone(zone *time.Location) *Zone {
	z := &Zone{name: zone.String()}
	for t := time.Unix(0, 0).In(zone); t.UnixMicro() < lastTime; {
		_, seconds := t.Zone()
		shift := int64(seconds)*1e6 + sinceMonday
		if len(z.offsets) == 0 || z.offsets[len(z.offsets)-1].shift != shift {
			z.offsets = append(z.offsets, offset{t.UnixMicro(), shift})
		}
		_, end := t.ZoneBounds()
		if end.IsZero() {
			break
		}
		if !end.After(t) { // ZoneBounds ends a leap year a day early
			end = t.Add(24 * time.Hour)
		}
		t = end
	}
	z.offsets = append(z.offsets, offset{from: Never})
	i := uint16(0)
	for block := range z.first {
		for z.offsets[i+1].from <= int64(block)<<blockBits {
			i++
		}
		z.first[block] = i
	}
	return z
}

// find returns the index of the offset at t, which is from 0 to lastTime.
func (z *Zone) find(t int64) int {
	i := int(z.first[t>>blockBits])
	for z.offsets[i+1].from <= t {
		i++
	}
	return i
}
