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
}

func newLanes(c redis.UniversalClient, o options) *lanes {
	all := &lanes{client: c, prefix: o.prefix, timeout: o.timeout}
	all.whole.all = all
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

// reached notes that the client has found a key's server.
func (all *lanes) reached() {
	if !all.mapped.Load() {
		all.mapped.Store(true)
	}
}

// lane carries scripts to one server. A script goes at once if there is a trip to spare.
// Otherwise it queues, and shares the next with others.
type lane struct {
	all  *lanes
	open atomic.Pointer[error] // what calls fail with, or nil

	mu    sync.Mutex
	queue queue
	trips int
	// era rises when trips is reset, to write off those stuck on dead connections.
	era int
	health
}

// send makes one round trip, and returns the failure of cmds. If that is a timeout, they may still be in use.
func (l *lane) send(e *errand, tenant string, cmds []once) error {
	now := time.Now()
	l.mu.Lock()
	if l.asked.IsZero() {
		l.asked = now
	}
	if l.trips < maxTrips {
		l.trips++
		era := l.era
		l.mu.Unlock()
		var err error
		if len(cmds) == 1 {
			err = l.all.client.Process(e, cmds[0])
		} else {
			l.pipeline(e, &job{cmds: cmds})
			err = failure(cmds)
		}
		if batch := l.next(era, now, answered(err)); batch != nil {
			go l.carry(era, batch)
		}
		return err
	}
	j := l.queue.push(tenant, cmds)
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

func (l *lane) pipeline(e *errand, jobs ...*job) {
	pipe := l.all.client.Pipeline()
	for _, j := range jobs {
		for _, cmd := range j.cmds {
			_ = pipe.Process(e, cmd) // only queues it
		}
	}
	_, _ = pipe.Exec(e) // each command has its own error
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
