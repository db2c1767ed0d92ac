package fleet

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

const (
	ms      = time.Millisecond
	timeout = 30 * ms // of a call that is lost
)

var (
	errLost = errors.New("lost")
	// monotonic is read outside any bubble, where times have no monotonic reading.
	monotonic = time.Now()
	midnight  = time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC)
)

// network says what happens to a call on its way, in each direction.
type network struct {
	delay       time.Duration // from half of this to one and a half
	slow, lossy float64       // the chances of a delay of up to 150 ms more, and of a loss
}

// world is a store and its replicas. It must be made in a bubble.
type world struct {
	t        *testing.T
	start    time.Time
	epoch    int64 // the store's clock at the start
	net      network
	replicas []*replica

	mu     sync.Mutex // guards what follows, and the replicas' fields
	model  model
	seen   map[string]int
	calls  int
	onCall func(*replica, *engine.Call, *trip) // once the store has carried it out
}

// newWorld's store reaches midnight, and so the edge of every window, after toMidnight.
func newWorld(t *testing.T, net network, toMidnight time.Duration) *world {
	w := &world{t: t, start: time.Now(), epoch: midnight.Add(-toMidnight).UnixNano(), net: net, model: model{}, seen: map[string]int{}}
	t.Cleanup(w.close)
	return w
}

func (w *world) elapsed() time.Duration { return time.Since(w.start) }
func (w *world) now() int64             { return w.epoch + int64(w.elapsed()) }

func (w *world) close() {
	for _, r := range w.replicas {
		assert.NoError(w.t, r.Close())
	}
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// replica is an Engine, with its clock and its link to the store.
type replica struct {
	*engine.Engine
	w   *world
	rng *rand.Rand

	// These are set before it starts.
	offset  time.Duration
	ppm     time.Duration // by which its clock is fast
	pause   span
	asleep  bool          // its monotonic clock does not count the pause
	crashAt time.Duration // or 0
}

type span struct{ from, to time.Duration }

func (s span) holds(t time.Duration) bool { return s.from <= t && t < s.to }

func (w *world) add(r *replica, seed uint64, p *engine.Policy, opts ...engine.Option) *replica {
	var err error
	r.w, r.rng = w, rand.New(rand.NewPCG(seed, uint64(len(w.replicas))))
	r.Engine, err = engine.New(p, append(opts, engine.WithStore(r))...)
	require.NoError(w.t, err)
	w.replicas = append(w.replicas, r)
	return r
}

func (r *replica) crashed() bool { return r.crashAt > 0 && r.w.elapsed() >= r.crashAt }

// Now stands still in a pause, so that the Engine's timers learn nothing until it is over.
func (r *replica) Now() time.Time {
	t := r.w.elapsed()
	if r.pause.holds(t) {
		t = r.pause.from
	}
	now := monotonic.Add(r.offset + t + t*r.ppm/1e6)
	if r.asleep && t >= r.pause.to {
		now = slept(now, r.pause.to-r.pause.from)
	}
	return now
}

// slept takes d off t's monotonic reading alone, for which package time has no call.
func slept(t time.Time, d time.Duration) time.Time {
	(*struct {
		_    uint64
		mono time.Duration
	})(unsafe.Pointer(&t)).mono -= d
	return t
}

func TestSleptMovesOnlyTheMonotonicReading(t *testing.T) {
	after := slept(monotonic.Add(time.Minute), time.Second)
	assert.Equal(t, 59*time.Second, after.Sub(monotonic))
	assert.Equal(t, time.Minute, after.Round(0).Sub(monotonic))
}

func (r *replica) resume() {
	if t := r.w.elapsed(); r.pause.holds(t) {
		time.Sleep(r.pause.to - t)
	}
}

// trip is in the context of a request, and hears of its calls to the store.
type trip struct {
	leaving func()
	call    *engine.Call // its OpTake, if the store carried that out
	at      int64
}

type tripKey struct{}

// travel takes a message one way, and reports whether it arrives.
func (r *replica) travel(loss string) (arrives bool) {
	net, delay := r.w.net, time.Duration(0)
	r.w.locked(func() {
		if delay = time.Duration(float64(net.delay) * (0.5 + r.rng.Float64())); r.rng.Float64() < net.slow {
			delay += time.Duration(r.rng.Int64N(int64(150 * ms)))
			r.w.seen["long delay"]++
		}
		if arrives = r.rng.Float64() >= net.lossy; !arrives {
			delay += timeout
			r.w.seen[loss]++
		}
	})
	time.Sleep(delay)
	return arrives && !r.crashed()
}

// Do makes r an engine.Store, which fails closed.
func (r *replica) Do(ctx context.Context, call *engine.Call) error {
	if call.Op == engine.OpValidate {
		call.Replicas, call.Features = 1, engine.FeatureDraw|engine.FeatureBatch|engine.FeatureProbe|engine.FeatureUsed
		return nil
	}
	trip, _ := ctx.Value(tripKey{}).(*trip)
	if trip != nil {
		trip.leaving()
	}
	defer r.resume()
	if r.resume(); !r.travel("lost request") {
		return errLost
	}
	w := r.w
	w.locked(func() {
		w.calls++
		assert.NoError(w.t, w.model.do(call, w.now()))
		if trip != nil && call.Op == engine.OpTake {
			trip.call, trip.at = call, w.now()
		}
		if w.onCall != nil {
			w.onCall(r, call, trip)
		}
	})
	if !r.travel("lost reply") {
		return errLost
	}
	return nil
}

// arrival makes one request, and may block.
type arrival func(context.Context, *trip)

// drive runs arrivals at their times until next returns nil, and waits for them. None waits
// for an earlier one: one that goes to the store leaves the rest to a new goroutine.
func (w *world) drive(next func() (time.Duration, arrival)) {
	var all sync.WaitGroup
	var loop func()
	loop = func() {
		left := false
		trip := &trip{leaving: func() {
			if !left {
				left = true
				all.Go(loop)
			}
		}}
		for ctx := context.WithValue(context.Background(), tripKey{}, trip); !left; {
			at, arrive := next()
			if arrive == nil {
				return
			}
			time.Sleep(at - w.elapsed())
			arrive(ctx, trip)
		}
	}
	all.Go(loop)
	all.Wait()
}

func policy(global []engine.Rule, plan ...engine.Rule) *engine.Policy {
	return &engine.Policy{DefaultPlan: "p", Global: global, Plans: map[string][]engine.Rule{"p": plan}}
}
