package weirredis

import (
	"context"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// health is what a lane's calls and its heartbeat tell each other.
type health struct {
	verdict atomic.Pointer[verdict]
	// known is closed at the first verdict.
	known chan struct{}
	// wake asks for a beat at once, and nextBeat is closed when the next one to begin has ended.
	wake     chan struct{}
	nextBeat atomic.Pointer[chan struct{}]
	beating  atomic.Bool
	// Calls set used when they begin, and heard when they get a reply. The heartbeat clears both.
	used, heard atomic.Bool
	// overdue is set while a beat has waited longer than a tick.
	overdue  atomic.Bool
	replicas atomic.Int64
	findings atomic.Pointer[findings]
	// surveyAgain asks the heartbeat to look at the set-up.
	surveyAgain atomic.Bool
}

// verdict is a context that is cancelled, with the cause, when the server is out.
type verdict struct {
	context.Context
	cancel context.CancelCauseFunc
}

func newVerdict(cause error) *verdict {
	ctx, cancel := context.WithCancelCause(context.Background())
	if cause != nil {
		cancel(cause)
	}
	return &verdict{ctx, cancel}
}

func newLane(all *lanes, node *redis.Client) *lane {
	l := &lane{all: all, node: node, health: health{known: make(chan struct{}), wake: make(chan struct{}, 1)}}
	l.verdict.Store(newVerdict(nil))
	l.findings.Store(new(findings))
	l.nextBeat.Store(new(make(chan struct{})))
	return l
}

func (l *lane) state() context.Context { return l.verdict.Load() }

// nearlyFull reports whether a server that does not evict has used 90% of its maxmemory.
func (l *lane) nearlyFull() bool { return l.findings.Load().nearlyFull }

// judge says that the server is out, or with a nil cause that it is up. Only the heartbeat calls it.
func (l *lane) judge(cause error) {
	old := l.verdict.Load()
	if cause != nil || old.Err() != nil {
		l.verdict.Store(newVerdict(cause))
		old.cancel(cause)
	}
	if cause == nil && old.Err() != nil {
		l.writeOff()
	}
	select {
	case <-l.known:
	default:
		close(l.known)
	}
}

// start makes sure that the heartbeat runs.
func (l *lane) start() {
	if !l.used.Load() {
		l.used.Store(true)
	}
	if !l.beating.Load() && l.beating.CompareAndSwap(false, true) {
		go (&heartbeat{lane: l}).run()
	}
}

// ready returns nil if a script may be sent. The first calls wait for the first verdict, so that
// a replica knows how many there are, and is one of them, before it grants anything.
func (l *lane) ready(ctx context.Context) error {
	if !l.beating.Load() && l.state().Err() != nil {
		l.awaitFreshBeat(ctx) // the verdict is as old as the heartbeat's end
	}
	l.start()
	select {
	case <-l.known:
	default:
		select {
		case <-l.known:
		case <-ctx.Done():
			return errUnsent
		}
	}
	if state := l.state(); state.Err() != nil {
		return &outage{cause: context.Cause(state), lane: l}
	}
	return nil
}

// askForBeat sets off a beat, and returns a channel that is closed when it has ended.
func (l *lane) askForBeat() <-chan struct{} {
	ended := *l.nextBeat.Load()
	l.start()
	select {
	case l.wake <- struct{}{}:
	default:
	}
	return ended
}

// awaitBeat sets off a beat, and waits until it has ended or the server is out.
func (l *lane) awaitBeat(ctx context.Context) {
	select {
	case <-l.askForBeat():
	case <-l.state().Done():
	case <-ctx.Done():
	}
}

// awaitFreshBeat sets off a beat, and waits until it has ended, even if the server is out.
func (l *lane) awaitFreshBeat(ctx context.Context) {
	select {
	case <-l.askForBeat():
	case <-ctx.Done():
	}
}
