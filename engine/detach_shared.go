package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/remote"
	"github.com/weir/weir/engine/internal/usage"
)

// With a store, a grant's progress is its state there. A replica works out a correction from the
// progress that it last knew, and the store makes it only if that is still the state.

const (
	// pollEvery is how often a store is asked for the grants whose time is up, which so many goroutines end.
	pollEvery = 500 * time.Millisecond
	expirers  = 16
	// An attached grant can be corrected for so long after its time is up: the longer if it has had no notice.
	lateAfterNotice, lateWithoutNotice = time.Hour, 7 * 24 * time.Hour
)

// shared is this replica's side of a grant that the store may have.
type shared struct {
	foundAt int64
	keeping *Call    // the GrantKeep, while its outcome is not known
	local   []change // frees the slots that only this process has counted: an auto limit's, and the fallback's

	// queue has the corrections that the store has yet to take. They go in order.
	queue   []lateCorrection
	sending *remote.Call // for the first of them, while its outcome is not known
	owed    bool         // a task is sending them
}

type lateCorrection struct {
	correction
	at time.Time // zero at the first try
}

func (e *Engine) checkGrantsFeature() error {
	const needed = FeatureGrants | FeatureOnce
	if e.remote != nil && e.translator.features&needed != needed {
		return fmt.Errorf("engine: %w", unsupported("Detach and Attach"))
	}
	return nil
}

// grantsCall returns an OpGrants for d, with the slots among charges.
func (e *Engine) grantsCall(d *detached, charges []charge, g GrantCall) *Call {
	var slots []change
	for i := range charges {
		if ch := &charges[i]; ch.part&d.progress.open&plan.Slots != 0 {
			slots = append(slots, change{ch, -ch.cost})
		}
	}
	call := e.translator.callOf(d.callOf(slots))
	g.ID = d.id
	call.Op, call.Grant = OpGrants, &g
	return call
}

// handOverOrOwe gives a new grant to the store, now or later. It needs d's lock.
func (e *Engine) handOverOrOwe(ctx context.Context, d *detached) error {
	err := e.handOver(ctx, d, false)
	if err == nil {
		return nil
	}
	// A grant that the store has refused cannot be found or expire there, whatever else the call has left.
	inDoubt := d.shared != nil && !remote.Refused(err)
	if refusal := e.remote.Refusal(err, inDoubt); refusal != nil {
		e.grants.remove(d)
		return refusal
	}
	if d.shared != nil {
		d.shared.owed = true
	}
	e.remote.Later(&d.who, 1, func() bool { return e.sendOwed(d) })
	return nil
}

var errStillOwed = errors.New("the grant's charges are still owed")

// handOver makes one try at giving d to the store. It needs d's lock. Until a call may have reached
// the store, d stays in this process, and can be corrected here.
func (e *Engine) handOver(ctx context.Context, d *detached, late bool) error {
	s, charges := d.shared, d.charges
	if s == nil {
		s = &shared{foundAt: e.clock.Exact()}
		s.local = slices.DeleteFunc(d.slots(), func(ch change) bool { return ch.receipt.Stored != nil && !ch.receipt.Stored.Unsent })
		var ready bool
		charges, ready = storedCharges(d.charges)
		if !ready {
			return errStillOwed
		}
		keep := GrantCall{Action: GrantKeep, Body: e.encodeGrant(d, charges, d.onExpiry), Next: d.progress.encode(), Attached: late}
		s.keeping = e.grantsCall(d, charges, keep)
	}
	s.keeping.Now = e.translator.now()
	s.keeping.Grant.TTL = time.Duration(max(d.due-e.clock.Exact(), 0))
	err := e.store.Do(ctx, s.keeping)
	if err == nil || s.keeping.Pending != nil {
		d.shared, d.charges = s, charges
	}
	if err != nil {
		return err
	}
	s.keeping = nil
	e.grants.remove(d)
	_ = e.runChanges(ctx, d, s.local) // it needs no store
	return nil
}

// storedCharges returns the charges that the store has, with its own receipts, unless some are still owed.
func storedCharges(charges []charge) (stored []charge, ready bool) {
	stored = make([]charge, 0, len(charges))
	for _, ch := range charges {
		from := ch.receipt.Stored
		if from == nil || from.Unsent && from.Block == nil {
			continue
		}
		text, ready := remote.Receipt(from)
		if !ready {
			return nil, false
		}
		ch.receipt = usage.Receipt{Stored: &usage.Stored{Text: text}}
		ch.final = text == ""
		stored = append(stored, ch)
	}
	return stored, true
}

// sendOwed makes one try at all that the store has yet to hear of d, and reports whether it is done.
func (e *Engine) sendOwed(d *detached) bool {
	ctx := context.Background()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.shared == nil && !d.progress.live {
		return true // it has ended in this process
	}
	if d.shared == nil || d.shared.keeping != nil {
		err := e.handOver(ctx, d, true)
		if d.shared != nil {
			d.shared.owed = true
		}
		if err != nil {
			return false
		}
	}
	if e.sendQueue(ctx, d) != nil {
		return false
	}
	d.shared.owed = false
	return true
}

func (e *Engine) findInStore(ctx context.Context, id string) (*detached, error) {
	find := GrantCall{Action: GrantFind, ID: id}
	if err := e.store.Do(ctx, &Call{Op: OpGrants, Now: e.translator.now(), Grant: &find}); err != nil {
		return nil, err
	}
	if find.Body == "" {
		return nil, ErrUnknownGrant
	}
	return e.decodeShared(&find)
}

func (e *Engine) decodeShared(found *GrantCall) (*detached, error) {
	d, err := e.decodeGrant(found.ID, found.Body)
	if err != nil {
		return nil, err
	}
	d.shared = &shared{foundAt: e.clock.Exact()}
	return d, nil
}

// extendInStore needs d's lock.
func (e *Engine) extendInStore(ctx context.Context, d *detached, ttl time.Duration, onExpiry Expiry) error {
	if d.shared.keeping != nil {
		if err := e.handOver(ctx, d, true); err != nil {
			return err
		}
	}
	if !d.progress.live {
		return ErrUnknownGrant
	}
	call := e.grantsCall(d, d.charges, GrantCall{Action: GrantExtend, Body: e.encodeGrant(d, d.charges, onExpiry), TTL: ttl})
	if err := e.store.Do(ctx, call); err != nil {
		return err
	}
	if call.Grant.Body == "" {
		return ErrUnknownGrant
	}
	return nil
}

// correctInStore corrects a shared grant, now or later. It needs d's lock.
func (e *Engine) correctInStore(ctx context.Context, d *detached, c correction) error {
	s := d.shared
	repeats := func(queued lateCorrection) bool { return queued.kind == c.kind && queued.parts == c.parts }
	if slices.ContainsFunc(s.queue, repeats) {
		return nil
	}
	if s.owed {
		s.queue = append(s.queue, lateCorrection{c, e.wallTime()})
		return nil
	}
	s.queue = append(s.queue, lateCorrection{correction: c})
	err := e.sendQueue(ctx, d)
	if err == nil {
		return nil
	}
	if errors.Is(err, ErrUnknownGrant) {
		return errUnknownGrant
	}
	failed := s.sending
	if refusal := e.remote.Refusal(err, failed.Pending != nil); refusal != nil {
		s.queue, s.sending = nil, nil
		return fmt.Errorf("engine: %w", refusal)
	}
	s.queue[0].at = e.wallTime()
	s.owed = true
	e.remote.CountOwed(failed, failed.Checks())
	var units int64
	for _, k := range failed.Checks() {
		units += min(max(k.Cost, -k.Cost), 1<<50)
	}
	e.remote.Later(&d.who, units, func() bool { return e.sendOwed(d) })
	return nil
}

// sendQueue sends d's corrections, up to one that fails. It needs d's lock.
func (e *Engine) sendQueue(ctx context.Context, d *detached) error {
	s := d.shared
	for len(s.queue) > 0 {
		c := s.queue[0]
		if s.sending == nil || s.sending.Pending == nil {
			s.sending = d.correctionCall(c.correction)
		}
		sent := s.sending
		if sent == nil {
			s.queue = s.queue[1:]
			continue
		}
		sent.SpentAt = c.at
		e.remote.Correct(ctx, sent)
		if sent.StoreErr != nil {
			return sent.StoreErr
		}
		s.sending = nil
		g := sent.Grant.(*GrantCall)
		if !sent.Repeated {
			d.progress = decodeProgress(g.Next)
			s.queue = s.queue[1:]
			continue
		}
		// Another Result has corrected the grant. Try again from there.
		d.progress = decodeProgress(g.State)
		if g.State == "" && !s.owed && e.clock.Exact()-s.foundAt > int64(lateAfterNotice) {
			s.queue = nil
			return ErrUnknownGrant // it may also have expired, too long ago to tell
		}
	}
	return nil
}

// correctionCall returns the call that makes c from d's progress, or nil if there is nothing to do.
func (d *detached) correctionCall(c correction) *remote.Call {
	next, changes := d.after(c)
	if next == d.progress && c.kind != expiring {
		return nil
	}
	g := &GrantCall{ID: d.id, State: d.progress.encode(), Next: next.encode(), Ends: !next.live, TTL: lateWithoutNotice}
	if next.noticed {
		g.TTL = lateAfterNotice
	}
	return &remote.Call{Call: d.callOf(changes), Grant: g}
}

func (e *Engine) startPolling() {
	g := &e.grants
	g.polling.Lock()
	defer g.polling.Unlock()
	g.poll = time.AfterFunc(pollEvery, e.whileOpen(func(e *Engine) {
		if err := e.expireShared(); err != nil {
			e.reportGrant(err)
		}
	}))
}

// expireShared ends the grants in the store whose time is up, and sets the timer again. It returns
// the error of one that cannot be read. Another replica may be able to.
func (e *Engine) expireShared() (unread error) {
	g := &e.grants
	for again := true; again; {
		due := GrantCall{Action: GrantDue}
		err := e.store.Do(context.Background(), &Call{Op: OpGrants, Now: e.translator.now(), Grant: &due})
		again = err == nil && len(due.Due) > 0 // the store itself tells of an outage
		g.polling.Lock()
		switch {
		case g.stopped.Load():
			again = false
		case again:
			unread = cmp.Or(e.expireAll(due.Due), unread)
		default:
			g.poll.Reset(pollEvery)
		}
		g.polling.Unlock()
	}
	return unread
}

func (e *Engine) expireAll(due []GrantCall) error {
	errs := make([]error, len(due))
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(expirers, len(due)) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(due)); i = next.Add(1) - 1 {
				errs[i] = e.expireInStore(&due[i])
			}
		})
	}
	workers.Wait()
	return cmp.Or(errs...)
}

func (e *Engine) expireInStore(found *GrantCall) error {
	d, err := e.decodeShared(found)
	if err != nil {
		return err
	}
	ctx := context.Background()
	d.mu.Lock()
	defer d.mu.Unlock()
	// After an error, the store gives the grant out again.
	if len(d.slots()) == 0 || e.correctInStore(ctx, d, correction{kind: freeing}) == nil {
		_ = e.correctInStore(ctx, d, correction{kind: expiring, attached: found.Attached})
	}
	return nil
}
