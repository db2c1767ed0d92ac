package interleave

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/verify/interleave/sched"
	"github.com/weir/weir/verify/internal/pry"
)

// Keys are numbered. All but far are in one shard.
const (
	far  = 15
	none = -1

	piece = 12 // slots, of a first array's 32
)

var keys = func() (keys [far + 1]string) {
	shardOf := pry.Shards()
	for i, found := 0, 0; found <= far; i++ {
		key := fmt.Sprint("k", i)
		if int(shardOf(key)) == found/far {
			keys[found] = key
			found++
		}
	}
	return keys
}()

func take(key, cost int) op { return op{verb: "Take", key: key, n: cost} }
func peek(key, cost int) op { return op{verb: "Peek", key: key, n: cost} }
func batch(key int) op      { return op{verb: "Batch", key: key, n: 1} }
func allow() op             { return op{verb: "Allow", n: 1} }
func reset(key int) op      { return op{verb: "Reset", key: key} }
func add(key int) op        { return op{verb: "Allow", key: key, n: 1} }
func setLimit(n int) op     { return op{verb: "SetLimit", key: none, n: n} }
func tick(seconds int) op   { return op{verb: "Tick", key: none, n: seconds} }
func sweep() op             { return op{verb: "Sweep", key: none} }

// refund gives back one unit of the scenario's first call, a grant at time 0.
func refund() op { return op{verb: "Refund", key: 0, n: 1} }

func understating(o op) op {
	o.low = true
	return o
}

type scenario struct {
	name       string
	algorithms []algorithm
	n          int
	maxKeys    int // 1 gives a table of one shard, and 0 the default
	ownClock   bool
	large      bool // Allow reads the clock early
	pieces     bool // an array is swept and moved a few slots at a time
	grows      bool // key 0's log starts with no spare cells
	setup      ops
	threads    []ops
	// collides requires that the first thread loses a CAS in some schedule, which
	// shows that the scenario reaches the race that it is named for.
	collides bool
	long     bool // it runs only under -long
}

type clock struct{}

func (clock) Now() time.Time { return sched.Now() }

// trial is one run of a scenario.
type trial struct {
	*scenario
	history
	algorithm algorithm
	limiter   *weir.Limiter[string]
	first     weir.Decision
}

// program returns a builder of fresh runs, and the set of histories that have passed.
func (s *scenario) program(a algorithm) (build func() sched.Program, passed map[string]bool) {
	passed = map[string]bool{}
	var opts []weir.Option
	if s.maxKeys > 0 {
		opts = append(opts, weir.WithMaxKeys(s.maxKeys))
	}
	if s.ownClock {
		opts = append(opts, weir.WithClock(clock{}))
	}
	return func() sched.Program {
		limiter, err := weir.New[string](a.limit(s.n), opts...)
		must(err)
		pry.Pin(limiter)
		if s.large {
			pry.Enlarge(limiter)
		}
		if s.pieces {
			pry.SetPiece(pry.Table(limiter), piece)
		}
		// Growth multiplies a log's schedules, and has scenarios of its own.
		if a == log && len(s.setup) > 0 && !s.grows {
			d := limiter.Take(keys[0], int64(s.n))
			must(limiter.Settle(keys[0], &d, 0))
		}
		t := &trial{scenario: s, algorithm: a, limiter: limiter}
		threads := t.begin(t.do, s.setup, s.threads)
		return sched.Program{Threads: threads, Invariant: t.withinBound, Check: func() error { return t.check(passed) }}
	}, passed
}

func (t *trial) do(e *event) {
	var d weir.Decision
	switch l := t.limiter; e.verb {
	case "Take":
		d = l.Take(keys[e.key], int64(e.n))
	case "Peek":
		d = l.Peek(keys[e.key], int64(e.n))
	case "Allow":
		d.Allowed = l.Allow(keys[e.key])
	case "Batch":
		var ok [1]bool
		l.AllowBatch(keys[e.key:e.key+1], ok[:])
		d.Allowed = ok[0]
	case "Refund":
		must(l.Settle(keys[e.key], &t.first, int64(t.setup[0].n-1)))
	case "Reset":
		l.Reset(keys[e.key])
	case "SetLimit":
		must(l.SetLimit(t.algorithm.limit(e.n)))
	case "Sweep":
		l.Sweep()
	case "Tick":
		sched.Advance(time.Duration(e.n) * time.Second)
	}
	if e.ID == 0 {
		t.first = d
	}
	e.allowed, e.remaining, e.full = d.Allowed, int(d.Remaining), errors.Is(d.Err(), weir.ErrTableFull)
}

func (t *trial) withinBound() error {
	if n := t.limiter.Len(); n < 0 || t.maxKeys > 0 && n > t.maxKeys {
		return fmt.Errorf("Len is %d, with a bound of %d", n, t.maxKeys)
	}
	return nil
}

// check reads the final balances, and judges the whole history.
func (t *trial) check(passed map[string]bool) error {
	t.end()
	var used []int
	for _, e := range t.events {
		if e.key != none && !slices.Contains(used, e.key) {
			used = append(used, e.key)
		}
	}
	busy := 0
	for _, key := range used {
		if t.limiter.Peek(keys[key], 0).ResetAfter > 0 {
			busy++
		}
	}
	if n := t.limiter.Len(); n < busy || n > len(used) {
		return fmt.Errorf("Len is %d, but %d of %d keys are busy\n%s", n, busy, len(used), &t.history)
	}
	// Watching the balance recover shows when each unit was charged.
	for range lifetime {
		for _, key := range used {
			t.alone(peek(key, 0))
		}
		sched.Advance(time.Second)
	}
	for _, key := range used {
		t.limiter.Reset(keys[key])
	}
	if n := t.limiter.Len(); n != 0 {
		return fmt.Errorf("Len is %d after every key was reset\n%s", n, &t.history)
	}

	id := t.fingerprint()
	if passed[id] {
		return nil
	}
	for _, key := range used {
		events := slices.DeleteFunc(slices.Clone(t.events), func(e *event) bool { return e.key != key && e.verb != "SetLimit" })
		if !(account{algorithm: t.algorithm, n: t.n}).explains(events) {
			return fmt.Errorf("no serial order explains key %c\n%s", 'a'+key, &t.history)
		}
	}
	for _, e := range t.events {
		if e.full && (t.maxKeys == 0 || t.othersHeld(e) < t.maxKeys) {
			return fmt.Errorf("%s found the table full, but it had room\n%s", e.op, &t.history)
		}
	}
	passed[id] = true
	return nil
}

// othersHeld counts the other keys that may have been in the table during call.
func (t *trial) othersHeld(call *event) int {
	held := map[int]bool{}
	for _, grant := range t.events {
		forgotten := slices.ContainsFunc(t.events, func(e *event) bool {
			return e.op == reset(grant.key) && e.follows(grant) && call.follows(e)
		})
		if grant.grants() && grant.key != call.key && !grant.follows(call) && !forgotten {
			held[grant.key] = true
		}
	}
	return len(held)
}
