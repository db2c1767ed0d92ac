package weir

import "fmt"

func (s *shards) setLimit(limit Limit) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	r, err := s.newWords(limit)
	if err != nil {
		return err
	}
	switch old := *s.limit.Load(); {
	case old == limit:
		return nil
	case old.spec.Algorithm != limit.spec.Algorithm:
		return fmt.Errorf("weir: cannot change %q to %q: usage cannot be kept under another algorithm", old, limit)
	case old.spec.Family() != limit.spec.Family():
		return fmt.Errorf("weir: cannot change %q to %q: usage cannot be kept under another period or slot count", old, limit)
	}
	for sh := range s.table.EachShard {
		s.inForce[sh.Number()].Store(r)
		for a := range sh.Arrays() {
			a.Rebuild(r.Next())
		}
	}
	s.highest = max(s.highest, limit.spec.N)
	s.limit.Store(&limit)
	return nil
}
