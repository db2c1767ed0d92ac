package remote

import (
	"context"
	"maps"
	"slices"
	"time"
	"weak"
)

// syncPoll is how often a Sync looks at its debts.
const syncPoll = 5 * time.Millisecond

// Syncer waits for a Remote's debts. It is safe for concurrent use.
//
// A debt is in the queue, or in the round that is being paid, where it has been tried or is about to
// be. So a Sync takes those that are queued or have been tried, and then those that are tried
// before the next round begins. It knows that by a marker, an empty debt which it puts in the queue.
type Syncer struct {
	owed *owed

	// Guarded by owed.mu.
	tried   map[weak.Pointer[debt]]bool
	pruneAt int
	waits   map[*wait]bool
}

// wait is one Sync.
type wait struct {
	marker *debt
	place  int // of the marker, in the queue
	debts  []*debt
}

// NewSyncer must come before any other use of r.
func NewSyncer(r *Remote) *Syncer {
	s := &Syncer{owed: r.owed, tried: map[weak.Pointer[debt]]bool{}, waits: map[*wait]bool{}}
	pay := r.owed.pay
	r.owed.pay = func(d *debt) bool {
		s.noteTry(d)
		return pay(d)
	}
	return s
}

func (s *Syncer) noteTry(d *debt) {
	s.owed.mu.Lock()
	defer s.owed.mu.Unlock()
	if len(s.tried) >= s.pruneAt {
		maps.DeleteFunc(s.tried, func(p weak.Pointer[debt], _ bool) bool { return p.Value() == nil })
		s.pruneAt = 2*len(s.tried) + 64
	}
	s.tried[weak.Make(d)] = true
	for w := range s.waits {
		if queue := s.owed.queue; w.place < len(queue) && queue[w.place] == w.marker {
			w.debts = append(w.debts, d)
		}
	}
}

// Sync returns when all that was owed at its start has been paid, or has stopped counting. Otherwise
// it returns ctx's error.
func (s *Syncer) Sync(ctx context.Context) error {
	if s.owed.bytes.Load() == 0 {
		return nil
	}
	w := s.begin()
	err := waitUntilPaid(ctx, []*debt{w.marker})
	s.owed.mu.Lock()
	delete(s.waits, w)
	s.owed.mu.Unlock()
	if err != nil {
		return err
	}
	return waitUntilPaid(ctx, w.debts)
}

func (s *Syncer) begin() *wait {
	o := s.owed
	w := &wait{marker: &debt{all: o}}
	o.setQueued(w.marker, true)
	o.mu.Lock()
	defer o.mu.Unlock()
	w.debts = slices.Clone(o.queue)
	for p := range s.tried {
		if d := p.Value(); d != nil {
			w.debts = append(w.debts, d)
		}
	}
	w.place = len(o.queue)
	o.queue = append(o.queue, w.marker)
	s.waits[w] = true
	o.start()
	return w
}

func waitUntilPaid(ctx context.Context, debts []*debt) error {
	for len(debts) > 0 {
		if debts[0].isPaid() {
			debts = debts[1:]
			continue
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(syncPoll):
		}
	}
	return nil
}

func (d *debt) isPaid() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.queued
}
