// Package sched is a deterministic scheduler. Threads are coroutines that stop
// before each atomic operation, lock and reading of the clock.
package sched

import (
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"time"
	"unsafe"
)

const (
	maxThreads = 6
	// maxSteps ends a thread that would never finish.
	maxSteps = 50_000
)

// world is global because the shims have the signatures of what they replace.
var world struct {
	running *thread // nil outside the threads, where shims take no steps
	elapsed time.Duration
	random  rand.PCG

	// One run follows another, and making these afresh would cost more than most runs.
	coroutines [maxThreads]*coroutine
	locations  locations
}

// coroutine runs one thread after another, and so keeps the stack that it has grown.
type coroutine struct {
	resume func() (struct{}, bool)
	yield  func(struct{}) bool
}

func newCoroutine() *coroutine {
	c := new(coroutine)
	c.resume, _ = iter.Pull(func(yield func(struct{}) bool) {
		for c.yield = yield; ; yield(struct{}{}) {
			world.running.main()
		}
	})
	return c
}

// Set is a set of calls, by ID.
type Set uint64

// Has reports whether the call id is in s.
func (s Set) Has(id int) bool { return s>>id&1 != 0 }

// Call is one operation of a thread.
type Call struct {
	ID   int
	Name fmt.Stringer
	Do   func()
	// The scheduler sets these: the calls that had returned before this one's
	// first step, and the clock at its first and last.
	After    Set
	From, To time.Duration
}

// Program is a fresh instance of a scenario.
type Program struct {
	Threads   [][]*Call
	Invariant func() error // checked after every scheduled step
	Check     func() error // checked when all threads have finished
}

type kind uint8

const (
	read kind = iota
	write
	lock
	spin
	pause // the only step of a call that shares nothing
)

type observation struct {
	at      *location
	version uint64
}

type thread struct {
	*coroutine
	run   *run
	id    int
	calls []*Call

	call              *Call
	started, finished bool // the call, and the thread
	wrote             bool // in its last scheduled step
	touched, steps    int
	observed          []observation // since its last spin

	// The step that it is about to take.
	kind      kind
	addr      unsafe.Pointer
	at        *location
	scheduled bool
}

// run is one execution of a Program.
type run struct {
	Program
	threads  []*thread
	shared   func(name) bool // which steps are scheduling points
	returned Set
	lostCAS  threadSet
	schedule []uint8
	trace    *strings.Builder
	err      error
}

var errStopped = errors.New("the run was abandoned")

// start builds a program and runs each thread up to its first scheduling point.
func start(build func() Program, shared func(name) bool, trace *strings.Builder) *run {
	world.elapsed, world.random = 0, rand.PCG{}
	world.locations.clear()
	r := &run{Program: build(), shared: shared, trace: trace, schedule: make([]uint8, 0, 128)}
	for id, calls := range r.Threads {
		if world.coroutines[id] == nil {
			world.coroutines[id] = newCoroutine()
		}
		t := &thread{coroutine: world.coroutines[id], run: r, id: id, calls: calls}
		r.threads = append(r.threads, t)
		t.enter()
	}
	return r
}

func (t *thread) main() {
	defer func() {
		t.finished = true
		if p := recover(); p != nil && p != any(errStopped) && t.run.err == nil {
			t.run.err = fmt.Errorf("%s panicked: %v\n%s", t.call.Name, p, debug.Stack())
		}
	}()
	for _, t.call = range t.calls {
		t.started, t.observed = false, t.observed[:0]
		t.call.Do()
		if !t.started {
			step(pause, nil)
		}
		t.call.To = world.elapsed
		t.run.returned |= 1 << t.call.ID
	}
}

func (t *thread) enter() {
	world.running = t
	t.resume()
	world.running = nil
}

// close unwinds the threads that have not finished.
func (r *run) close() {
	for _, t := range r.threads {
		if !t.finished {
			t.resume()
		}
	}
}

// step waits for the running thread's turn. The caller then acts, and reports
// what it did to the thread returned, which is nil outside a run.
func step(k kind, addr unsafe.Pointer) *thread {
	t := world.running
	if t == nil {
		return nil
	}
	if t.steps++; t.steps > maxSteps {
		panic("it does not finish")
	}
	t.kind, t.addr, t.at, t.scheduled = k, addr, nil, true
	if addr != nil {
		t.at = t.touch(addr, k != read)
		t.scheduled = t.run.shared(name{t.id, t.at.ordinal[t.id]}) || !t.enabled()
	}
	if !t.scheduled {
		return t
	}
	if t.yield(struct{}{}); world.running == nil {
		panic(errStopped)
	}
	if !t.started {
		t.started, t.call.After, t.call.From = true, t.run.returned, world.elapsed
	}
	if k == spin {
		t.observed = t.observed[:0]
	}
	return t
}

func (t *thread) touch(addr unsafe.Pointer, writes bool) *location {
	at, bit := world.locations.find(addr), uint8(1)<<t.id
	if at.users&bit == 0 {
		at.users |= bit
		at.ordinal[t.id] = t.touched
		t.touched++
	}
	if writes {
		at.writers |= bit
	}
	return at
}

func (t *thread) done(verb string, wrote bool) {
	switch {
	case t == nil:
		return
	case wrote:
		t.at.version, t.at.writer = t.at.version+1, t
		t.wrote = t.wrote || t.scheduled
	case t.at != nil && t.scheduled:
		t.observed = append(t.observed, observation{t.at, t.at.version})
	}
	if t.run.trace != nil && t.scheduled {
		fmt.Fprintf(t.run.trace, "  %v  %c %-16s %-18s %s\n", world.elapsed, 'A'+t.id, t.call.Name, verb, site())
	}
}

func (t *thread) lost() {
	if t != nil {
		t.run.lostCAS |= 1 << t.id
	}
	t.done("CAS, failed", false)
}

// site names the innermost callers outside this package.
func site() string {
	var pcs [16]uintptr
	var sites []string
	frames := runtime.CallersFrames(pcs[:runtime.Callers(1, pcs[:])])
	for f, more := frames.Next(); more && len(sites) < 3; f, more = frames.Next() {
		if !strings.Contains(f.File, "/interleave/") && !strings.HasPrefix(f.Function, "iter.") {
			sites = append(sites, fmt.Sprintf("%s (%s:%d)", filepath.Ext(f.Function)[1:], filepath.Base(f.File), f.Line))
		}
	}
	return strings.Join(sites, " < ")
}

func (t *thread) enabled() bool {
	switch {
	case t.finished:
		return false
	case t.kind == lock:
		return !*(*bool)(t.addr)
	case t.kind == spin:
		for _, o := range t.observed {
			if o.at.version != o.version && o.at.writer != t {
				return true
			}
		}
		return false
	}
	return true
}

func (r *run) enabled() (set threadSet) {
	for _, t := range r.threads {
		if t.enabled() {
			set |= 1 << t.id
		}
	}
	return set
}

// advance lets t take one scheduled step.
func (r *run) advance(t *thread) effect {
	e, returned := effect{kind: t.kind, starts: !t.started}, r.returned
	r.schedule, t.wrote = append(r.schedule, uint8(t.id)), false
	t.enter()
	if r.err == nil && r.Invariant != nil {
		r.err = r.Invariant()
	}
	e.wrote, e.ended = t.wrote, r.returned != returned
	return e
}

// finish checks a run in which no thread is enabled.
func (r *run) finish() {
	for _, t := range r.threads {
		if r.err == nil && !t.finished {
			r.err = fmt.Errorf("deadlock: %s waits for ever", t.call.Name)
		}
	}
	if r.err == nil {
		r.err = r.Check()
	}
}

// explain replays a failed run, and returns its error with the steps that led there.
func (r *run) explain(build func() Program) error {
	var trace strings.Builder
	again := start(build, r.shared, &trace)
	defer again.close()
	for _, id := range r.schedule {
		again.advance(again.threads[id])
	}
	lines := strings.SplitAfter(trace.String(), "\n")
	const most = 300
	if len(lines) > most {
		lines = append(lines[:most], "  ...\n")
	}
	return fmt.Errorf("%w\nschedule:\n%s", r.err, strings.Join(lines, ""))
}
