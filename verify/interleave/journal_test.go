package interleave

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/verify/interleave/sched"
	"github.com/weir/weir/verify/internal/pry"
)

// journal takes the marks, as each of the journal's entries does.
func journal() op { return op{verb: "Journal", key: none} }

var journaled = []story{
	{name: "two Takes", setup: once, threads: []ops{once, {take(0, 1), journal()}}},
	{name: "a first Take", threads: []ops{once, {journal()}}},
	{name: "a rebuild", setup: crowd, threads: []ops{{take(6, 1)}, once}},
	{name: "a rebuild and a refund", setup: owing, threads: []ops{{take(6, 1)}, {refund()}}},
	{name: "new rates", setup: once, threads: []ops{{override(1), journal()}, once}},
	{name: "a Reset and a sweep", maxKeys: 1, setup: once, threads: []ops{{reset(0), sweep()}, {journal()}}},
}

// No change may lose its mark, and an entry must have every Take that ended before it began.
func TestRecordsMarkEveryChange(t *testing.T) {
	needOverlay(t)
	for _, s := range journaled {
		s.plans = []plan{{{"x", daily, 4}}, {{"x", daily, 5}}}
		t.Run(s.name, func(t *testing.T) {
			passed := map[string]bool{}
			explore(t, func() sched.Program { return journalProgram(&s, passed) }, passed, false, false)
		})
	}
}

func journalProgram(s *story, passed map[string]bool) sched.Program {
	t := &telling{story: s, policies: []*engine.Policy{s.policy(0), s.policy(1)}}
	var bound engine.Option
	if s.maxKeys > 0 {
		bound = engine.WithMaxKeys(s.maxKeys)
	}
	var err error
	t.engine, err = engine.New(t.policies[0], bound)
	must(err)
	pry.OneShard(t.engine)
	j := pry.NewJournal(t.engine)

	var ended int64 // the Takes of tenant 0
	var missed error
	do := func(e *event) {
		before := ended
		t.do(e)
		switch {
		case e.verb == "Take" && e.key == 0 && e.allowed:
			ended++
		case e.verb == "Journal":
			j.Append()
			if has := j.Units["x:calendar/day:t a"]; has < before && s.maxKeys == 0 {
				missed = fmt.Errorf("an entry has %d of %d Takes", has, before)
			}
		}
	}
	return sched.Program{Threads: t.begin(do, slices.Concat(s.setup, ops{journal()}), s.threads), Check: func() error {
		t.end()
		passed[t.fingerprint()] = true
		j.Append()
		if want := j.Snapshot(); !maps.Equal(want, j.Units) {
			return fmt.Errorf("the journal has %v, and the records %v\n%s", j.Units, want, &t.history)
		}
		return missed
	}}
}
