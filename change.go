package weir

import "fmt"

func (s *shards) setLimit(limit Limit) error {
	rule, err := limit.spec.Rule(s.clock.Origin())
	if err != nil {
		return fmt.Errorf("weir: %w", err)
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	switch old := *s.limit.Load(); {
	case old == limit:
		return nil
	case old.spec.Algorithm != limit.spec.Algorithm:
		return fmt.Errorf("weir: cannot change %q to %q: usage cannot be kept under another algorithm", old, limit)
	case old.spec.Family() != limit.spec.Family():
		return fmt.Errorf("weir: cannot change %q to %q: usage cannot be kept under another period or slot count", old, limit)
	case !s.table.Holds(rule):
		return fmt.Errorf("weir: cannot change %q to %q: the %d keys in use would outgrow the default bound on memory; WithMaxKeys replaces it", old, limit, s.table.Len())
	}
	s.table.SetRule(rule)
	s.limit.Store(&limit)
	return nil
}
