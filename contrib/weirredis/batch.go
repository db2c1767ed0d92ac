package weirredis

import (
	"cmp"
	"context"

	"github.com/weir/weir/engine"
)

// chunk is the scripts of a batch that share a pipeline.
type chunk struct {
	trip
	scripts []*script
	size    int
}

// peekBatch asks all the servers at once.
func (s *Store) peekBatch(ctx context.Context, calls []*engine.Call) error {
	var chunks []*chunk
	var scripts []*script
	filling := map[*lane]*chunk{}
	add := func(call *engine.Call, tag string, checks []engine.Check) error {
		if len(checks) == 0 {
			return nil
		}
		sc, err := s.newScript(peek, call, tag, checks, nil, step{})
		if err != nil {
			return err
		}
		l := sc.lane
		c := filling[l]
		if c == nil || c.size >= maxTripSize {
			// The whole batch takes the turns of one tenant.
			c = &chunk{trip: trip{lane: l, tenant: calls[0].Tenant}}
			chunks = append(chunks, c)
			filling[l] = c
		}
		scripts = append(scripts, sc)
		c.scripts = append(c.scripts, sc)
		c.size += sizeOf(sc.args)
		return nil
	}
	for _, call := range calls {
		global, tenant := s.split(call)
		if err := cmp.Or(add(call, tenantTag(call.Tenant), tenant), add(call, globalTag, global)); err != nil {
			return err
		}
	}

	outcomes := make(chan error, len(chunks))
	for _, c := range chunks {
		go func() { outcomes <- s.ask(ctx, c.trip, c.scripts) }()
	}
	var err error
	for range chunks {
		err = cmp.Or(err, <-outcomes)
	}
	for i := 0; i < len(scripts) && err == nil; i++ {
		err = readReply(peek, scripts[i].checks, scripts[i].reply)
	}
	return err
}
