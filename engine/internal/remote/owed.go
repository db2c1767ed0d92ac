package remote

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v3"
)

const (
	// maxOwedBytes bounds the memory of debts. At it, the fallback denies.
	maxOwedBytes = 64 << 20
	// What a debt takes besides its caller's text, without a call and with one.
	debtBytes, callBytes = 400, 2000

	payers = 32
	// retryEvery is the least rest after a round in which some debts were not paid.
	retryEvery = 50 * time.Millisecond
	// flushPatience is how long flush waits for a store that takes nothing.
	flushPatience = time.Second
)

// owed holds debts, and keeps trying to pay them from a goroutine that lasts while there are any.
type owed struct {
	pay          func(*debt) bool
	open         *xsync.MapOf[debtID, *debt] // those that new units are merged into
	units, bytes atomic.Int64

	mu       sync.Mutex // comes after a debt's
	queue    []*debt
	round    []*debt       // those that are being tried; every other debt is in queue
	done     chan struct{} // closed when the goroutine ends; nil if there is none
	flushing time.Time     // since when; zero if nobody waits
}

func newOwed(pay func(*debt) bool) *owed {
	return &owed{pay: pay, open: xsync.NewMapOf[debtID, *debt]()}
}

func (o *owed) full() bool { return o.bytes.Load() >= maxOwedBytes }

func (d *debt) size() int64 {
	size := int64(debtBytes + len(d.who.Tenant) + len(d.who.Subject) + d.who.Extras.Size())
	if d.step == nil {
		size += callBytes
	}
	return size
}

// note follows every change to a debt, under its lock. It counts the debt, and queues it if it
// is not queued yet.
func (o *owed) note(d *debt) {
	o.recount(d)
	if d.queued {
		return
	}
	o.setQueued(d, true)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue = append(o.queue, d)
	o.start()
}

func (o *owed) recount(d *debt) {
	units := d.units
	if d.call != nil || d.task != nil {
		units += d.callUnits
	}
	units = max(units, -units)
	if d.target == ShareOnly {
		units = 0 // the limit's debt counts them
	}
	o.units.Add(units - d.counted)
	d.counted = units
}

func (o *owed) setQueued(d *debt, queued bool) {
	d.queued = queued
	sign := int64(-1)
	if queued {
		sign = 1
	}
	o.bytes.Add(sign * d.size())
	for _, key := range d.keys {
		key.unpaid.Add(sign)
	}
}

// close stops later units from being merged into d.
func (o *owed) close(d *debt) {
	o.open.Compute(d.id, func(found *debt, ok bool) (_ *debt, remove bool) { return found, !ok || found == d })
}

// start needs o.mu.
func (o *owed) start() {
	if o.done == nil && len(o.queue) > 0 {
		o.done = make(chan struct{})
		go o.run()
	}
}

// unpaid returns every debt, and perhaps some that have just been paid. It starts paying again, if flush has given up.
func (o *owed) unpaid() []*debt {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.start()
	return slices.Concat(o.round, o.queue)
}

func (o *owed) run() {
	var left []*debt
	for lastPaid := time.Now(); ; {
		round := o.nextRound(left, lastPaid)
		if round == nil {
			return
		}
		start := time.Now()
		var paid int64
		left, paid = o.payAll(round)
		if paid > 0 {
			lastPaid = time.Now()
		}
		if paid < int64(len(round)) {
			// Trying in vain must not take more than a fifth of the time.
			time.Sleep(min(max(4*time.Since(start), retryEvery), flushPatience/2))
		}
	}
}

// nextRound returns the debts to try, or nil if the goroutine is to end.
func (o *owed) nextRound(left []*debt, lastPaid time.Time) []*debt {
	o.mu.Lock()
	defer o.mu.Unlock()
	round := append(left, o.queue...) //nolint:gocritic // left is the goroutine's own
	o.queue = nil
	givesUp := !o.flushing.IsZero() && time.Since(o.flushing) > flushPatience && time.Since(lastPaid) > flushPatience
	if len(round) > 0 && !givesUp {
		o.round = round
		return round
	}
	o.round = nil
	o.queue = round
	close(o.done)
	o.done, o.flushing = nil, time.Time{}
	return nil
}

// payAll tries each debt once. It returns those that are left, and how many tries were answered.
func (o *owed) payAll(round []*debt) (left []*debt, paid int64) {
	var next, answered atomic.Int64
	var workers sync.WaitGroup
	for range min(payers, len(round)) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(round)); i = next.Add(1) - 1 {
				if o.pay(round[i]) {
					answered.Add(1)
				}
			}
		})
	}
	workers.Wait()
	for _, d := range round {
		if o.remains(d) {
			left = append(left, d)
		}
	}
	return left, answered.Load()
}

// remains reports whether some of d is still owed, and otherwise takes it off the books.
func (o *owed) remains(d *debt) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	o.recount(d)
	if d.call != nil || d.task != nil || d.units != 0 {
		return true
	}
	o.setQueued(d, false)
	if d.step != nil {
		o.close(d)
	}
	return false
}

// flush waits until all is paid, or the store has taken nothing for flushPatience. Paying then
// stops until there is a new debt, or another flush.
func (o *owed) flush() {
	o.mu.Lock()
	o.start()
	done := o.done
	if done != nil {
		o.flushing = time.Now()
	}
	o.mu.Unlock()
	if done != nil {
		<-done
	}
}
