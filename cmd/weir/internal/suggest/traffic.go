// Package suggest finds the tightest limits that leave most clients of recorded traffic
// untouched. It has no arithmetic of its own for any algorithm: it tries limits on a real
// Limiter, so its answers are those of a replay. The price is that it holds every request.
package suggest

import (
	"errors"
	"time"

	"github.com/weir/weir"
)

// MaxRequests keeps a Traffic under 1 GB.
const MaxRequests = 40_000_000

const chunkSize = 1 << 12

type request struct {
	time, cost int64
	client     int32
}

// Traffic is requests in time order, at 24 bytes each. The zero Traffic is empty.
type Traffic struct {
	chunks    [][]request // so that growing copies no request
	clients   []client
	maxCost   int64
	subSecond bool // some time was not a whole second
}

type client struct {
	requests int64
	last     int64 // 1 + the time of its newest request that had a cost
	doubled  bool  // two such came at one instant
}

// Add records a request that is no older than the last. Clients are numbered from 0.
func (t *Traffic) Add(now int64, number int32, cost int64) {
	if more := int(number) + 1 - len(t.clients); more > 0 {
		t.clients = append(t.clients, make([]client, more)...)
	}
	c := &t.clients[number]
	c.requests++
	if cost > 0 {
		c.doubled, c.last = c.doubled || c.last == now+1, now+1
	}
	t.maxCost, t.subSecond = max(t.maxCost, cost), t.subSecond || now%int64(time.Second) != 0

	if len(t.chunks) == 0 || len(t.chunks[len(t.chunks)-1]) == chunkSize {
		t.chunks = append(t.chunks, make([]request, 0, chunkSize))
	}
	last := &t.chunks[len(t.chunks)-1]
	*last = append(*last, request{now, cost, number})
}

// WholeSeconds reports whether every time is a whole second.
func (t *Traffic) WholeSeconds() bool { return !t.subSecond }

type clock struct{ now int64 }

func (c *clock) Now() time.Time { return time.Unix(0, c.now) }

// run judges the requests of the clients that skip does not mark, and calls touch for each
// that is denied or made to wait. Touch may mark more clients.
func (t *Traffic) run(limit weir.Limit, skip []bool, touch func(client int32, denied bool)) error {
	now := &clock{t.chunks[0][0].time}
	limiter, err := weir.New[int32](limit, weir.WithClock(now))
	if err != nil {
		return err
	}
	var maxWait time.Duration
	if limit.Algorithm() == leakyBucket {
		maxWait = weir.Never
	}
	for _, chunk := range t.chunks {
		for _, r := range chunk {
			if skip[r.client] {
				continue
			}
			now.now = r.time
			if d := limiter.Reserve(r.client, r.cost, maxWait); !d.Allowed || d.Delay > 0 {
				if errors.Is(d.Err(), weir.ErrTableFull) {
					return d.Err()
				}
				touch(r.client, !d.Allowed)
			}
		}
	}
	return nil
}
