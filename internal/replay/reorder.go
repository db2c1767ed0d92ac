package replay

import (
	"math"
	"time"

	"github.com/weir/weir/internal/replay/input"
)

const endOfInput = math.MaxInt64

// request is a row that waits for its turn.
type request struct {
	time int64
	seq  int64 // breaks ties in file order
	key  int
	cost int64
	at   input.Position
}

func (a *request) before(b *request) bool {
	return a.time < b.time || a.time == b.time && a.seq < b.seq
}

// reorder sorts requests that come at most window late, and holds only those
// of the last window. Its heap is not container/heap, which would allocate for
// every row.
type reorder struct {
	window time.Duration
	newest int64
	pushed int64
	heap   []request
}

// push adds a request, and returns how far it is behind the newest.
func (o *reorder) push(req request) time.Duration {
	req.seq = o.pushed
	o.pushed++
	o.newest = max(o.newest, req.time)
	o.heap = append(o.heap, req)
	h := o.heap
	for i := len(h) - 1; i > 0 && h[i].before(&h[(i-1)/2]); i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
	return time.Duration(o.newest - req.time)
}

// settled is the time that no punctual request can come before any more.
func (o *reorder) settled() int64 { return o.newest - int64(o.window) }

// pop removes the earliest request, unless it is after until.
func (o *reorder) pop(until int64) (request, bool) {
	h := o.heap
	if len(h) == 0 || h[0].time > until {
		return request{}, false
	}
	first := h[0]
	h[0] = h[len(h)-1]
	h = h[:len(h)-1]
	for i, child := 0, 1; child < len(h); i, child = child, 2*child+1 {
		if child+1 < len(h) && h[child+1].before(&h[child]) {
			child++
		}
		if !h[child].before(&h[i]) {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	o.heap = h
	return first, true
}
