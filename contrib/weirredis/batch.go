package weirredis

import (
	"cmp"
	"time"

	"github.com/weir/weir/engine"
)

// maxBlamed is the most scripts that a server is expected to answer within the timeout. The
// rest of a larger batch go beside them in a second pipeline, so that its size is no outage.
const maxBlamed = 256

// parcel is the scripts of a batch that share a pipeline.
type parcel struct {
	trip
	scripts []*script
	outcome chan error
}

// peekBatch asks all the servers at once.
func (s *Store) peekBatch(e *errand, calls []*engine.Call) error {
	var parcels []*parcel
	var scripts []*script
	filling := map[*lane]*parcel{}
	add := func(call *engine.Call, tag string, checks []engine.Check) error {
		if len(checks) == 0 {
			return nil
		}
		sc, err := s.newScript(peek, call, tag, checks, nil, false)
		if err != nil {
			return err
		}
		l := s.lanes.of(tag)
		p := filling[l]
		if p == nil || p.blame && len(p.scripts) == maxBlamed {
			p = &parcel{trip: trip{lane: l, tenant: call.Tenant, tag: tag, blame: p == nil}, outcome: make(chan error, 1)}
			parcels, filling[l] = append(parcels, p), p
		}
		scripts, p.scripts = append(scripts, sc), append(p.scripts, sc)
		return nil
	}
	// Until something is sent, no server's silence explains a timeout.
	e.asking.Store(nil)
	for _, call := range calls {
		global, tenant := s.split(call)
		if err := cmp.Or(add(call, tenantTag(call.Tenant), tenant), add(call, globalTag, global)); err != nil {
			return err
		}
	}
	if e.wanted.Err() != nil {
		return errUnsent
	}

	// Nor is a server to blame if packing the batch has left it less than half the time.
	prompt := time.Since(e.start) < s.timeout/2
	for _, p := range parcels {
		p.blame = p.blame && prompt
		go func() { p.outcome <- s.ask(e, p.trip, p.scripts) }()
	}
	// All must end before the errand does, or cancelling it would fail healthy servers.
	var err error
	for _, p := range parcels {
		if err == nil && prompt {
			e.asking.Store(p.lane)
		}
		err = cmp.Or(err, <-p.outcome)
	}
	for i := 0; i < len(scripts) && err == nil; i++ {
		err = readReply(peek, scripts[i].checks, scripts[i].reply)
	}
	return err
}
