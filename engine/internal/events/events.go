// Package events delivers what commits raise, off the callers' path.
package events

import (
	"sync"
	"sync/atomic"
)

// maxWaiting bounds the events that wait for a slow handler.
const maxWaiting = 1 << 16

// Queue runs handlers one at a time, in order, on a goroutine that lasts while there are any.
// It is safe for concurrent use.
type Queue struct {
	// Dropped is told how many events found the queue full.
	Dropped func(count int64)

	dropped atomic.Int64
	mu      sync.Mutex
	waiting []func() // the first is being run
}

// Send queues an event's handler, and never waits.
func (q *Queue) Send(handle func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) >= maxWaiting {
		q.dropped.Add(1)
		return
	}
	q.waiting = append(q.waiting, handle)
	if len(q.waiting) == 1 {
		go q.drain(handle)
	}
}

func (q *Queue) drain(handle func()) {
	for ; handle != nil; handle = q.next() {
		handle()
		if count := q.dropped.Swap(0); count > 0 {
			q.Dropped(count)
		}
	}
}

// next removes the handler that has run, and returns the next, or nil.
func (q *Queue) next() func() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting[0] = nil
	q.waiting = q.waiting[1:]
	if len(q.waiting) == 0 {
		q.waiting = nil
		return nil
	}
	return q.waiting[0]
}

// Pending returns a channel that is closed once the events so far have been handled, or nil if
// they have been. Later events do not delay it.
func (q *Queue) Pending() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		return nil
	}
	done := make(chan struct{})
	q.waiting = append(q.waiting, func() { close(done) })
	return done
}
