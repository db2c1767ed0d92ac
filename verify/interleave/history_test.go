package interleave

import (
	"fmt"
	"strings"

	"github.com/weir/weir/verify/interleave/sched"
)

type op struct {
	verb   string
	key, n int
	low    bool // its Remaining may be too low
}

type ops = []op

func (o op) String() string {
	name := o.verb
	if o.key != none {
		name += " " + string(rune('a'+o.key))
	}
	if o.n > 0 {
		name += fmt.Sprint(" ", o.n)
	}
	return name
}

// event is an op and its answer.
type event struct {
	op
	sched.Call
	allowed, full bool
	remaining     int
	limit         string // of an engine: the one that denied, or was read
}

func (e *event) follows(other *event) bool { return e.After.Has(other.ID) }
func (e *event) grants() bool              { return e.allowed && e.verb != "Peek" }

// history is the events of one run: the setup, each thread's calls, and the final balances.
type history struct {
	events []*event
	before int // of them are the setup
	run    func(*event)
}

// begin runs the setup, and returns the threads' calls.
func (h *history) begin(run func(*event), setup ops, threads []ops) [][]*sched.Call {
	h.events, h.before, h.run = make([]*event, 0, 16), len(setup), run
	for _, o := range setup {
		h.alone(o)
	}
	calls := make([][]*sched.Call, len(threads))
	for i, thread := range threads {
		for _, o := range thread {
			e := h.add(o)
			e.Name, e.Do = &e.op, func() { run(e) }
			calls[i] = append(calls[i], &e.Call)
		}
	}
	return calls
}

// end puts the threads' calls after the setup, which the scheduler did not see.
func (h *history) end() {
	for _, e := range h.events[h.before:] {
		e.After |= 1<<h.before - 1
	}
}

func (h *history) add(o op) *event {
	e := &event{op: o, Call: sched.Call{ID: len(h.events)}}
	h.events = append(h.events, e)
	return e
}

// past adds o as if it had just run, after every event so far.
func (h *history) past(o op) *event {
	e := h.add(o)
	e.After, e.From, e.To = 1<<e.ID-1, sched.Elapsed(), sched.Elapsed()
	return e
}

func (h *history) alone(o op) { h.run(h.past(o)) }

const fingerprintBytes = 7

// fingerprint identifies all that a history is judged by, in fingerprintBytes an event.
func (h *history) fingerprint() string {
	id := make([]byte, 0, len(h.events)*fingerprintBytes)
	for _, e := range h.events {
		after, limit := e.After>>h.before, (e.limit + " ")[0]
		id = append(id, e.verdict()[0], byte(e.remaining), limit, byte(seconds(e.From)), byte(seconds(e.To)), byte(after), byte(after>>8))
	}
	return string(id)
}

func (e *event) verdict() string {
	switch {
	case e.allowed:
		return "allowed"
	case e.full:
		return "full"
	}
	return "denied"
}

func (h *history) String() string {
	var b strings.Builder
	b.WriteString("history (the setup, each thread's calls, the final balances):")
	for _, e := range h.events {
		fmt.Fprintf(&b, "\n  %v to %v  %-12s %s ", e.From, e.To, e.op, e.limit)
		switch e.verb {
		case "Take", "Peek":
			fmt.Fprintf(&b, "%s, %d left", e.verdict(), e.remaining)
		case "Allow", "Batch":
			b.WriteString(e.verdict())
		}
	}
	return b.String()
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
