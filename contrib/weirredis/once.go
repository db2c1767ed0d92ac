package weirredis

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/weir/weir/engine"
)

// A script that charges or refunds leaves its reply in a record: a key that is named after the
// Store and the call's sequence number. A script that finds its record does nothing, and replies with it.
// A void leaves an empty record if it finds none. Once the reply is here, the call's token has
// it, and the record is acknowledged: see ack.go. The scripts of a shared call have one record: see share.go.

var errVoided = errors.New("the call has been voided")

// token is a Call's Pending. It has what earlier attempts at the call have learnt.
type token struct {
	op  engine.Op
	seq uint64
	// single is whether all its checks go in one script. A repeat must look where the first attempt wrote.
	single bool
	// The scripts for the tenant's limits and the global ones, and then those that undo them.
	steps [4]step
}

// step is what is known of one script of a call. It is zero if that is sure to have done nothing.
type step struct {
	inDoubt bool  // it was sent and not answered, so it may have run or may yet
	final   bool  // it has a record, or has been voided
	seat    *seat // its place in a shared call's record, if it was sent in one
	reply   string
}

func newReplicaID() string { return strconv.FormatUint(rand.Uint64(), 36) }

// begin gives a call that charges or refunds its token, unless it has one.
func (s *Store) begin(call *engine.Call) {
	switch call.Op {
	case engine.OpTake, engine.OpDraw, engine.OpCharge, engine.OpSettle, engine.OpFinish:
		if call.Pending == nil {
			call.Pending = s.newToken(call)
		}
	case engine.OpGrants:
		if call.Pending == nil && call.Grant.Action == engine.GrantKeep {
			call.Pending = s.newToken(call)
		}
	case engine.OpCredit:
		if call.ID != "" {
			call.Pending = s.newToken(call) // so that both of its scripts go by one split
		}
	}
}

func (s *Store) newToken(call *engine.Call) *token {
	return &token{op: call.Op, seq: s.seq.Add(1), single: s.lanes.single.Load()}
}

func tokenOf(call *engine.Call) *token {
	t, _ := call.Pending.(*token)
	return t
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
	if st.final || o == fence && !st.inDoubt {
		return st.reply, nil
	}
	var record any
	if st.seat != nil {
		o, record = fence, st.seat.record.key // a shared call cannot be sent again in part
	} else {
		record = s.recordKey(tag, t.seq*uint64(len(t.steps))+uint64(i))
	}
	sc, err := s.newScript(o, call, tag, checks, record, *st)
	if err != nil {
		return "", err
	}
	err = s.send(ctx, sc)
	if taken := sc.seat.Swap(noSeat); taken != nil {
		st.seat = taken
	}
	if err != nil && (st.inDoubt || mayHaveRun(err)) {
		st.inDoubt = true
		return "", err
	}

	recorded := err == nil && leavesRecord(o, checks, sc.reply)
	due, group := recorded, ackGroup{inDoubt: st.inDoubt}
	if st.seat != nil {
		record = st.seat.record.key
		due, group.inDoubt = st.seat.record.leave(recorded, st.inDoubt)
		st.seat = nil
	}
	if !t.single {
		group.tag = tag
	}
	if due {
		s.acks.add(group, ackDelay, record)
	}
	if recorded {
		st.final, st.reply = true, sc.reply
	}
	return sc.reply, err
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
	if err != nil || t.op == engine.OpTake && denied(first.Checks) {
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
