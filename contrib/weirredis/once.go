package weirredis

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/engine"
)

// A script that charges or refunds leaves its reply in a record: a key that is named after the
// Store and the call's sequence number. A script that finds its record does nothing, and replies with it.
// A void leaves an empty record if it finds none. Once the reply is here, the call's token has
// it, and the record is deleted.

var errVoided = errors.New("the call has been voided")

// token is a Call's Pending. All attempts at the call share it, also those that nobody waits for any more.
type token struct {
	op  engine.Op
	seq uint64
	// single is whether all its checks go in one script. A repeat must look where the first attempt wrote.
	single   atomic.Bool
	repeated atomic.Bool

	mu sync.Mutex
	// The scripts for the tenant's limits and the global ones, and then those that undo them.
	steps [4]step
}

// step is what is known of one script of a call.
type step struct {
	// unanswered counts the times that it was sent, and may have run or may yet.
	unanswered int
	// recorded is set once it has a record, or has been voided. Its reply is then final.
	recorded bool
	reply    string
}

func newReplicaID() string { return strconv.FormatUint(rand.Uint64(), 36) }

// begin gives a call that charges or refunds its token, unless it has one.
func (s *Store) begin(call *engine.Call) {
	if t := tokenOf(call); t != nil {
		t.repeated.Store(true)
		return
	}
	switch call.Op {
	case engine.OpTake, engine.OpDraw, engine.OpCharge, engine.OpSettle, engine.OpFinish:
		t := &token{op: call.Op, seq: s.seq.Add(1)}
		t.single.Store(s.lanes.single.Load())
		call.Pending = t
	}
}

func tokenOf(call *engine.Call) *token {
	t, _ := call.Pending.(*token)
	return t
}

// untouched reports whether a call that has failed is sure to have done nothing. A repeat cannot
// be sure, since the first attempt may be about to send.
func (t *token) untouched() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.repeated.Load() && t.steps == [4]step{}
}

// stepOf returns the place in a token's steps of a script that does o where tag lives.
func (t *token) stepOf(o op, tag string) (i int) {
	if tag == globalTag {
		i++
	}
	if o == undo && t.op != engine.OpFinish {
		i += 2
	}
	return i
}

// runOnce is run for a script that charges or refunds. It sends nothing if the reply is known.
func (s *Store) runOnce(ctx context.Context, t *token, o op, call *engine.Call, tag string, checks []engine.Check) (reply string, err error) {
	i := t.stepOf(o, tag)
	st := &t.steps[i]
	t.mu.Lock()
	inDoubt := st.unanswered > 0
	if o == fence && !inDoubt {
		st.recorded = true // it has not been sent, and now never will be
	}
	if st.recorded {
		defer t.mu.Unlock()
		return st.reply, nil
	}
	st.unanswered++
	t.mu.Unlock()

	var record any = s.recordKey(tag, t.seq*uint64(len(t.steps))+uint64(i))
	sc, err := s.newScript(o, call, tag, checks, record, inDoubt)
	if err == nil {
		err = s.send(ctx, sc)
		if err != nil && mayHaveRun(err) {
			return "", err
		}
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	st.unanswered--
	if err != nil {
		return "", err
	}
	if !st.recorded && leavesRecord(o, checks, sc.reply) {
		st.recorded = true
		st.reply = sc.reply
	}
	if !st.recorded {
		return sc.reply, nil
	}
	group := ackGroup{inDoubt: st.unanswered > 0}
	if !t.single.Load() {
		group.tag = tag
	}
	s.acks.add(group, ackDelay, record)
	return st.reply, nil
}

// void undoes what call has charged, and keeps the rest of it from being carried out.
func (s *Store) void(ctx context.Context, call *engine.Call) error {
	if tokenOf(call) == nil {
		return nil
	}
	global, tenant := s.split(call)
	return errors.Join(s.voidPart(ctx, call, tenantTag(call.Tenant), tenant), s.voidPart(ctx, call, globalTag, global))
}

func (s *Store) voidPart(ctx context.Context, call *engine.Call, tag string, checks []engine.Check) error {
	if len(checks) == 0 {
		return nil
	}
	t := tokenOf(call)
	reply, err := s.runOnce(ctx, t, fence, call, tag, checks)
	if err != nil || reply == "" || t.op == engine.OpFinish || checks[0].Cost < 0 {
		return err
	}
	first := &engine.Call{Checks: slices.Clone(checks)}
	if t.op == engine.OpDraw {
		err = readDraw(first, reply)
		first.Checks[0].Cost = first.Drawn
	} else {
		err = readReply(take, first.Checks, reply)
	}
	if err != nil {
		return err
	}
	charged := slices.DeleteFunc(first.Checks, func(c engine.Check) bool {
		return c.Probe || t.op == engine.OpTake && !c.Allowed && !tallies(&c)
	})
	if err := s.run(ctx, undo, call, tag, charged); err != nil {
		return err
	}
	for _, undone := range charged {
		if undone.Returned {
			c := &checks[slices.IndexFunc(checks, func(c engine.Check) bool { return c.ID == undone.ID })]
			c.Returned = true
			c.Used = undone.Used
		}
	}
	return nil
}
