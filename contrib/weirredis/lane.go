package weirredis

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// maxTrips bounds the round trips under way to one server. The backlog is then here,
	// where it can be told from an outage, and not in the client's pool.
	maxTrips = 16
	// Past eagerTrips, a script waits to share the next trip, which costs both ends far less. After
	// linger it gets a further one, so that slow connections or a distant server do not hold it up.
	eagerTrips, linger = 2, time.Millisecond
	// A shared pipeline has up to maxBatch jobs, and up to maxShare of one tenant's.
	maxBatch, maxShare = 32, 8
)

// lanes has a lane for each server behind a client.
type lanes struct {
	client  redis.UniversalClient
	prefix  string
	timeout time.Duration
	crowd   crowd
	// whole is for a client of one server, and for keys whose node is unknown.
	whole lane
	nodes sync.Map // of *lane, by address
	// mapped is set once a Cluster client has its slots. Until then, asking it for a node blocks.
	mapped atomic.Bool
	// single is set while one script may have any keys. It is cleared for good if the server has slots.
	single atomic.Bool
}

func newLanes(c redis.UniversalClient, o options) *lanes {
	all := &lanes{client: c, prefix: o.prefix, timeout: o.timeout}
	all.whole.all = all
	_, single := c.(*redis.Client)
	all.single.Store(single)
	return all
}

// keyOf returns a key that lives where tag's do.
func (all *lanes) keyOf(tag string) string { return all.prefix + ":{" + tag + "}" }

func (all *lanes) of(tag string) *lane {
	// If there is no node, sending the script tells why.
	var node *redis.Client
	switch c := all.client.(type) {
	case *redis.ClusterClient:
		if all.mapped.Load() {
			node, _ = c.MasterForKey(context.Background(), all.keyOf(tag))
		}
	case *redis.Ring:
		node, _ = c.GetShardClientForKey(all.keyOf(tag))
	}
	if node == nil {
		return &all.whole
	}
	l, ok := all.nodes.Load(node.Options().Addr)
	if !ok {
		l, _ = all.nodes.LoadOrStore(node.Options().Addr, &lane{all: all})
	}
	return l.(*lane)
}

// clientFor returns a client that returns by e's deadline, if a caller is blocked in e.
func (all *lanes) clientFor(e *errand) redis.UniversalClient {
	c, ok := all.client.(*redis.Client)
	if !ok || !e.inline || c.Options().ContextTimeoutEnabled {
		return all.client
	}
	// The copy shares the pool, and has options of its own. One that was kept would miss later hooks.
	c = c.WithTimeout(c.Options().ReadTimeout)
	c.Options().ContextTimeoutEnabled = true
	return c
}

// reached notes that the client has found a key's server.
func (all *lanes) reached() {
	if !all.mapped.Load() {
		all.mapped.Store(true)
	}
}

// lane carries scripts to one server. A script goes at once if few trips are under way.
// Otherwise it queues, and shares the next with others.
type lane struct {
	all  *lanes
	open atomic.Pointer[error] // what calls fail with, or nil

	mu    sync.Mutex
	queue queue
	trips int
	// lingered runs from when the queue was last empty.
	lingered *time.Timer
	// era rises when trips is reset, to write off those stuck on dead connections.
	era int
	health
}

// send makes one round trip, and returns the failure of cmds. If that is a timeout, they may still be in use.
func (l *lane) send(e *errand, t trip, cmds []once) error {
	now := time.Now()
	l.mu.Lock()
	if l.asked.IsZero() {
		l.asked = now
	}
	if l.trips < eagerTrips {
		l.trips++
		era := l.era
		l.mu.Unlock()
		var err error
		if len(cmds) == 1 {
			err = l.all.clientFor(e).Process(e, cmds[0])
		} else {
			l.pipeline(e, &job{cmds: cmds})
			err = failure(cmds)
		}
		if batch := l.next(era, now, answered(err)); batch != nil {
			go l.carry(era, batch)
		}
		return err
	}
	if l.lingered == nil {
		l.lingered = time.AfterFunc(min(linger, l.all.timeout/10), l.hurry)
	} else if l.queue.empty() {
		l.lingered.Reset(min(linger, l.all.timeout/10))
	}
	j := l.queue.push(t, cmds)
	l.mu.Unlock()

	select {
	case <-j.done:
		return failure(cmds)
	case <-e.wanted.Done():
	}
	l.mu.Lock()
	unsent := l.queue.remove(j)
	l.mu.Unlock()
	switch {
	case unsent:
		return errUnsent
	case e.inline:
		return context.DeadlineExceeded
	}
	<-j.done
	return failure(cmds)
}

func (l *lane) hurry() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dispatch()
}

// dispatch puts the queue on the trips that are to spare. The caller holds l.mu.
func (l *lane) dispatch() {
	for ; l.trips < maxTrips && !l.queue.empty(); l.trips++ {
		go l.carry(l.era, l.queue.pop())
	}
}

func (l *lane) pipeline(e *errand, jobs ...*job) {
	pipe := l.all.client.Pipeline()
	var calls []shared
	for _, j := range jobs {
		if j.shares && l.all.single.Load() {
			calls = share(calls, j.cmds[0])
			continue
		}
		for _, cmd := range j.cmds {
			_ = pipe.Process(e, cmd) // only queues it
		}
	}
	for i := range calls {
		_ = pipe.Process(e, calls[i].join(e))
	}
	_, _ = pipe.Exec(e) // each command has its own error
	for i := range calls {
		calls[i].divide()
	}
}

// failure returns an error of cmds, if any: for choice, one that is no reply.
func failure(cmds []once) (err error) {
	for _, cmd := range cmds {
		if !answered(cmd.Err()) {
			return cmd.Err()
		}
		err = cmp.Or(err, cmd.Err())
	}
	return err
}

// next ends a round trip, and returns the scripts for the one that takes its place, if any.
func (l *lane) next(era int, began time.Time, replied bool) []*job {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.brisk = false; replied {
		l.hear(began)
	}
	if era != l.era {
		return nil
	}
	batch := l.queue.pop()
	if batch == nil {
		l.trips--
	}
	return batch
}

// carry sends pipelines until the queue is empty.
func (l *lane) carry(era int, batch []*job) {
	for batch != nil {
		e, cancel := newErrand(context.Background(), l.all.timeout)
		l.pipeline(e, batch...)
		cancel()
		sent, replied := batch, false
		for _, j := range sent {
			replied = replied || answered(failure(j.cmds))
		}
		batch = l.next(era, e.start, replied)
		for _, j := range sent {
			close(j.done)
		}
	}
}

// nearlyFull reports whether the server is known to use 90% of its maxmemory. Nothing asks it yet.
func (l *lane) nearlyFull() bool { return false }
