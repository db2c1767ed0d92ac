package engine

import (
	"context"
	"fmt"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/state"
)

// batchSize is how many requests' records are on their way at once.
const batchSize = 32

// PeekBatch sets ok[i] to whether Take would allow rs[i], each as if it came alone. The
// requests' cache misses overlap, and a store is asked in one round trip. If the store fails,
// ok holds its fallback's verdicts, and the error is returned. A bad request, or an ok that
// is shorter than rs, is an error that matches weir.ErrInvalid.
func (e *Engine) PeekBatch(ctx context.Context, rs []Request, ok []bool) error {
	if len(ok) < len(rs) {
		return fmt.Errorf("engine: there is room for %d answers to %d requests: %w", len(ok), len(rs), weir.ErrInvalid)
	}
	clear(ok[:len(rs)])
	for i := range rs {
		if !rs[i].valid() {
			return fmt.Errorf("request %d: %w", i, checkRequest(&rs[i]))
		}
	}
	if e.store != nil {
		return e.peekInStore(ctx, rs, ok)
	}
	var callers [batchSize]usage.Caller
	for ; len(rs) > 0; rs, ok = rs[min(len(rs), batchSize):], ok[min(len(rs), batchSize):] {
		some := callers[:min(len(rs), batchSize)]
		for i := range some {
			rs[i].fill(&some[i])
			e.records.Prefetch(&some[i])
		}
		now := e.clock.Now()
		for i := range some {
			who := &some[i]
			who.Now = now
			e.records.Identify(who)
			if ok[i] = who.Terms.Plain && who.PeekPlain(); !ok[i] {
				var res Result
				e.decide(ctx, &rs[i], who, state.Peek, nil, &res)
				ok[i] = res.Allowed
			}
		}
	}
	return nil
}

func (e *Engine) peekInStore(ctx context.Context, rs []Request, ok []bool) error {
	if err := e.needs(FeatureBatch, "PeekBatch"); err != nil {
		return fmt.Errorf("engine: %w", err)
	}
	type asked struct {
		index  int
		who    usage.Caller
		checks []usage.Check
	}
	var all []asked
	batch := Call{Op: OpPeekBatch}
	for i := range rs {
		a := asked{index: i}
		if e.identify(&rs[i], &a.who); a.who.Terms.Plan == nil {
			continue
		}
		res := Result{Allowed: true}
		if a.checks = gather(&a.who, rs[i].limits(a.who.Terms, nil)); e.stocks != nil {
			a.checks = notLocal(a.checks, e.judgeLocally(&a.who, a.checks, state.Peek, &res))
		}
		if ok[i] = res.Allowed; ok[i] && len(a.checks) > 0 {
			all, batch.Batch = append(all, a), append(batch.Batch, e.callFor(OpPeek, &a.who, a.checks))
		}
	}
	if len(all) == 0 {
		return nil
	}
	err := e.do(ctx, &batch)
	for i := range all {
		a, res := &all[i], Result{Allowed: err == nil && batch.Batch[i].allowed()}
		if err != nil {
			e.fallBack(batch.Fallback, &a.who, a.checks, state.Peek, &res)
		}
		ok[a.index] = res.Allowed
	}
	if err != nil {
		return fmt.Errorf("engine: %w", err)
	}
	return nil
}
