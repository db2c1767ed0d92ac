package table

import "github.com/weir/weir/internal/state"

// Add counts k as live, and returns its slot, whose head the caller must then set. s is
// the lookup, made under this lock, that found k absent or removed. A key that was
// removed gets its old slot back, so that removing one key over and over does not
// lengthen the probes. first stands in for Contents.Next if k has no array.
func (sh *Shard) Add(k Key, s Slot, first func() (Contents, int)) Slot {
	sh.sweepIn--
	if s.Seen != state.Empty {
		s.Array.live++
		return s
	}
	switch a := s.Array; {
	case a == nil:
		contents, width := first()
		s.Array = sh.newArray(k.class(), contents, width, 1)
		sh.publish(k.class(), s.Array)
		s.at = s.Array.vacancy(k.Hash())
	case a.taken == a.limit:
		s.Array = a.makeRoom()
		s.at = s.Array.vacancy(k.Hash())
	}
	s.Array.putKey(s.at, k)
	s.Array.taken++
	s.Array.live++
	return s
}

func (a *Array) makeRoom() *Array {
	a.sweep()
	contents, width := a.Contents.Next()
	return a.rebuild(contents, width, 1)
}

// Remove stops counting s as live. The next rebuild must not move it, unless it has
// been added again.
func (s Slot) Remove() { s.Array.live-- }
