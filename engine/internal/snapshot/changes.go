package snapshot

import (
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/frame"
	"github.com/weir/weir/internal/state"
)

// AppendChanges appends sections with the present state of all that has changed since its last call.
// With the sections before them, they hold all of each Together, or none of it. complete is as for
// usage.Records.Changes.
func AppendChanges(b []byte, from *usage.Records) (_ []byte, complete bool) {
	// Most is read first, so that the calls which wait for the cut wait only for the rest.
	most := section{records: from, buf: b}
	complete = from.Changes(most.addTenant, most.addKey)
	rest := section{records: from, buf: most.end()}
	from.Cut(func() {
		complete = from.Changes(rest.addTenant, rest.addKey) && complete
		for id, grant := range from.Detached.Changed() {
			rest.begin().Detached(id, grant)
		}
	})
	return rest.end(), complete
}

// section writes one section of changes, unless there are none.
type section struct {
	records *usage.Records
	buf     []byte
	saver   *saver // nil until the first change
}

func (s *section) begin() *saver {
	if s.saver == nil {
		clock := s.records.Clock()
		s.saver = newSaver(&Writer{Writer: &frame.Writer{Buf: s.buf}}, clock.Exact())
		s.saver.Tag(tagSection)
		s.saver.baseTime(clock.Wall().Time(s.saver.base))
	}
	return s.saver
}

func (s *section) addTenant(id string, terms *plan.Terms) {
	if terms.Origin == plan.ByPolicy {
		s.begin().Tenant(id, 0, 0)
		return
	}
	s.begin().addTenant(id, terms)
}

func (s *section) addKey(c *plan.Column, key []byte, usage []state.Entry) {
	s.begin().addKey(c, key, usage)
}

func (s *section) end() []byte {
	if s.saver == nil {
		return s.buf
	}
	s.saver.addLedgers()
	return s.saver.Buf
}
