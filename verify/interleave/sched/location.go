package sched

import "unsafe"

// location is a word that threads have touched.
type location struct {
	addr           unsafe.Pointer
	version        uint64 // counts the writes
	writer         *thread
	users, writers uint8
	ordinal        [maxThreads]int // its place among the words each thread touched
}

// name identifies a location across runs, whose addresses differ. Two locations
// with one name only cost needless scheduling points.
type name struct{ thread, ordinal int }

const locationBits = 11

// locations is a hash table that does not allocate.
type locations struct {
	slots [1 << locationBits]location
	used  []*location
}

func (l *locations) find(addr unsafe.Pointer) *location {
	for i := uint64(uintptr(addr)) * 0x9e3779b97f4a7c15 >> (64 - locationBits); len(l.used) < len(l.slots); i++ {
		at := &l.slots[i%(1<<locationBits)]
		if at.addr == nil {
			at.addr, l.used = addr, append(l.used, at)
		}
		if at.addr == addr {
			return at
		}
	}
	panic("the threads touch too many words")
}

func (l *locations) clear() {
	for _, at := range l.used {
		*at = location{}
	}
	l.used = l.used[:0]
}
