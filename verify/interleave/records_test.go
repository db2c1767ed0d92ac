package interleave

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/verify/interleave/sched"
)

// A Take charges its last limit first. So if the first has the least room, the loser of
// a race has something to undo.
var (
	plain    = plan{{"x", bucket, 2}, {"y", fixed, 4}}
	raised   = plan{{"x", bucket, 3}, {"y", fixed, 5}}
	lowered  = plan{{"x", bucket, 1}, {"y", fixed, 5}}
	replaced = plan{{"x", bucket, 2}, {"y", sliding, 4}} // parks plain's y
	general  = plan{{"x", fixed, 2}, {"y", sliding, 4}}
	holding  = plan{{"x", fixed, 3}, {"y", flight, 2}}
	subjects = plan{{"s", fixed, 2}, {"x", bucket, 4}}
	// The first word of uneven is idle 2 s after a grant, when the second is not.
	uneven = plan{{"x", fixed, 2}, {"y", daily, 3}}
	// Two units of quick have drained after 2 s, when slow has one left.
	quick = plan{{"s", bucket, 4}}
	slow  = plan{{"s", bucket, 2}}
	slots = plan{{"x", flight, 3}}

	once     = ops{take(0, 1)}
	twice    = ops{take(0, 1), take(0, 1)}
	twoTakes = []ops{once, once}
	// later moves the clock off 0, which a call takes to mean that it has not read the clock.
	later = ops{tick(2), take(0, 1)}
	// owing is a crowd in which a refund leaves tenant 0 a unit to lose.
	owing = slices.Concat(ops{take(0, 2)}, crowd[1:])
	// swept leaves uneven's first word dropped.
	swept = ops{take(0, 1), tick(2), sweep()}
)

var records = []story{
	{name: "two plain Takes", plans: []plan{plain}, collides: true, setup: once, threads: twoTakes},
	{name: "two plain Takes with room", plans: []plan{raised}, collides: true, setup: once, threads: twoTakes},
	{name: "two plain Takes on three limits", plans: []plan{{{"x", daily, 2}, {"y", flight, 3}, {"z", bucket, 3}}}, collides: true,
		setup: once, threads: twoTakes},
	{name: "three plain Takes", plans: []plan{{{"x", bucket, 2}, {"y", fixed, 3}}}, collides: true, setup: once, threads: []ops{once, once, once}},
	{name: "two Takes with a ring", plans: []plan{general}, collides: true, setup: due, threads: twoTakes},
	{name: "two Takes with a log", plans: []plan{{{"x", bucket, 4}, {"y", log, 4}}}, collides: true,
		setup: ops{take(0, 4), tick(2)}, threads: []ops{{take(0, 2)}, {take(0, 2)}}},
	{name: "two Takes with a subject", plans: []plan{subjects}, collides: true, setup: once, threads: twoTakes},
	{name: "two tenants at a global limit", plans: []plan{{{"s", bucket, 2}, {"x", fixed, 2}, {"g", fixed, 3}}}, collides: true,
		setup: ops{take(0, 1), take(1, 1)}, threads: []ops{once, {take(1, 1)}}},
	{name: "two first Takes", plans: []plan{{{"x", bucket, 1}, {"y", fixed, 2}}}, threads: twoTakes},
	{name: "undo in a later window", plans: []plan{{{"x", daily, 2}, {"y", fixed, 3}}}, collides: true,
		setup: once, threads: []ops{once, {tick(2), take(0, 1)}}},
	{name: "undo in a closed sub-window", plans: []plan{general}, collides: true, setup: once, threads: []ops{once, {tick(1), take(0, 1)}}},
	{name: "early clock against a bucket's later grant", plans: []plan{{{"x", bucket, 4}}}, large: true,
		setup: later, threads: []ops{once, {tick(4), take(0, 1)}}},
	{name: "early clock against a window's later grant", plans: []plan{{{"x", fixed, 4}}}, large: true,
		setup: later, threads: []ops{once, {tick(2), take(0, 1)}}},

	{name: "rebuild against a plain Take", plans: []plan{plain}, collides: true, setup: crowd, threads: []ops{{take(6, 1)}, once}},
	{name: "rebuild against a ring's Takes", plans: []plan{general}, collides: true, setup: crowd, threads: []ops{{take(6, 1)}, twice}},
	{name: "rebuild against a subject's Take", plans: []plan{subjects}, collides: true, setup: crowd, threads: []ops{{take(6, 1)}, once}},
	{name: "rebuild against Settle and Finish", plans: []plan{holding}, collides: true,
		setup: owing, threads: []ops{{take(6, 1)}, {refund(), finish()}}},
	{name: "rebuild of a parked word", plans: []plan{plain, replaced}, collides: true,
		setup: slices.Concat(owing, ops{override(1)}), threads: []ops{{take(6, 1)}, {refund()}}},
	{name: "undo after a rebuild", plans: []plan{plain}, collides: true, setup: crowd, threads: []ops{once, {take(0, 1), take(6, 1)}}},

	{name: "a move in pieces against a first Take", plans: []plan{plain[:1]}, pieces: true, setup: moving, threads: []ops{{take(9, 1)}, {take(9, 2)}}},
	{name: "a move in pieces against new rates", plans: []plan{plain[:1], raised[:1]}, pieces: true,
		setup: moving, threads: []ops{{override(1), take(9, 1), take(10, 1)}, once}},

	{name: "same columns against Takes", plans: []plan{plain}, setup: once, threads: []ops{{override(0)}, twice}},
	{name: "new rates against a plain Take", plans: []plan{plain, raised}, collides: true, setup: once, threads: []ops{{override(1)}, once}},
	{name: "new rates against a ring's Take", plans: []plan{general, {{"x", fixed, 3}, {"y", sliding, 2}}}, collides: true,
		setup: due, threads: []ops{{override(1)}, once}},
	{name: "new rates against a log's refund", plans: []plan{{{"y", log, 2}}, {{"y", log, 3}}}, collides: true,
		setup: ops{take(0, 2)}, threads: []ops{{override(1)}, {refund()}}},
	{name: "new rates against Settle and Finish", plans: []plan{holding, {{"x", fixed, 4}, {"y", flight, 1}}}, collides: true,
		setup: ops{take(0, 2)}, threads: []ops{{override(1)}, {refund(), finish()}}},
	{name: "new rates and back against a Take", plans: []plan{plain[:1], raised[:1]}, collides: true,
		setup: once, threads: []ops{{override(1), override(0)}, once}},
	{name: "undo after a lowered rate", plans: []plan{plain, lowered}, collides: true, setup: once, threads: []ops{once, {override(1)}}},
	{name: "parking against a Take", plans: []plan{plain, replaced}, collides: true, setup: once, threads: []ops{{override(1)}, once}},
	{name: "parking and back against a Take", plans: []plan{plain[1:], replaced[1:]}, collides: true,
		setup: once, threads: []ops{{override(1), override(0)}, once}},
	{name: "parking against Settle", plans: []plan{plain, replaced}, collides: true,
		setup: ops{take(0, 2)}, threads: []ops{{override(1)}, {refund()}}},
	{name: "parking an idle word", plans: []plan{plain, replaced}, collides: true, setup: idle, threads: []ops{{override(1)}, once}},
	{name: "another plan against a Take", plans: []plan{subjects, plain[:1]}, collides: true, setup: once, threads: []ops{{replan(1)}, once}},
	{name: "another plan against an idle log's growth", plans: []plan{{{"s", log, 4}}, plain}, setup: idle, threads: []ops{{replan(1)}, {charge(2)}}},
	{name: "override against a tenant's first Take", plans: []plan{plain, lowered}, threads: []ops{{override(1)}, once}},
	{name: "override against a subject's first Take", plans: []plan{{{"s", fixed, 3}}, {{"s", fixed, 1}}}, threads: []ops{{override(1)}, once}},

	{name: "conversion: a change against a Take", plans: []plan{quick, slow},
		setup: once, threads: []ops{{override(1)}, once}, after: ops{tick(2)}},
	{name: "conversion: a change against a first Take", plans: []plan{quick, slow}, maxKeys: 1,
		threads: []ops{{override(1)}, {take(0, 2)}}, after: ops{tick(2), sweep()}},
	{name: "conversion: two Takes", plans: []plan{quick, slow}, setup: ops{take(0, 2), override(1), tick(2)}, threads: twoTakes},
	{name: "conversion: a sweep against a Take", plans: []plan{quick, slow}, maxKeys: 1,
		setup: ops{take(0, 2), override(1), tick(2)}, threads: []ops{{sweep()}, once}},
	{name: "conversion: a change and a sweep against a Take", plans: []plan{quick, slow}, maxKeys: 1,
		setup: once, threads: []ops{{override(1), sweep()}, once}, after: ops{tick(2), sweep()}},

	{name: "Reload against a Take", plans: []plan{plain, lowered}, collides: true, setup: once, threads: []ops{{reload(1)}, once}},
	{name: "Reload against Settle and Finish", plans: []plan{holding, {{"x", fixed, 4}}}, collides: true,
		setup: ops{take(0, 2)}, threads: []ops{{reload(1)}, {refund(), finish()}}},
	{name: "Reload against a subject's and a global limit", collides: true,
		plans: []plan{{{"s", fixed, 2}, {"g", bucket, 3}}, {{"s", fixed, 1}, {"g", bucket, 4}}}, setup: once, threads: []ops{{reload(1)}, once}},
	{name: "Reload against a first Take", plans: []plan{subjects, {{"s", fixed, 1}, {"x", bucket, 2}}}, threads: []ops{{reload(1)}, once}},

	{name: "Credit against a plain Take", plans: []plan{plain}, collides: true, setup: twice, threads: []ops{{credit(1)}, once}},
	{name: "Credit against a Take with room", plans: []plan{raised}, collides: true, setup: twice, threads: []ops{{credit(1)}, once}},
	{name: "Credit down to 0 against a Take", plans: []plan{general}, collides: true, setup: once, threads: []ops{{credit(3)}, once}},
	{name: "Credit against a ring's Take", plans: []plan{general[1:]}, collides: true, setup: due, threads: []ops{{credit(1)}, once}},
	{name: "Credit against a log's Take", plans: []plan{{{"y", log, 3}}}, long: true, collides: true, setup: twice, threads: []ops{{credit(1)}, once}},
	{name: "Credit against a subject's Take", plans: []plan{subjects}, collides: true, setup: once, threads: []ops{{credit(1)}, once}},
	{name: "Credit against Credit", plans: []plan{plain}, setup: twice, threads: []ops{{credit(1)}, {credit(1)}}},
	{name: "Reset against a plain Take", plans: []plan{plain}, setup: once, threads: []ops{{reset(0)}, once}},
	{name: "Reset against a ring's Take", plans: []plan{general[1:]}, setup: due, threads: []ops{{reset(0)}, once}},
	{name: "Reset against a subject's Take", plans: []plan{subjects}, setup: once, threads: []ops{{reset(0)}, once}},
	{name: "a refund against Reset and a new Take", plans: []plan{uneven[:1]}, collides: true,
		setup: ops{take(0, 2)}, threads: []ops{{refund()}, {reset(0), take(0, 2)}}},

	{name: "Finish of two copies", plans: []plan{slots}, collides: true, setup: twice, threads: []ops{{finishCopy()}, {finish(), take(0, 1)}}},
	{name: "Finish against Reset and a new Take", plans: []plan{slots}, collides: true,
		setup: once, threads: []ops{{finish()}, {reset(0), take(0, 1)}}},
	{name: "a Take of a slot against Reset", plans: []plan{slots}, collides: true, setup: once, threads: []ops{once, {reset(0)}}},

	{name: "sweep of a word against Takes", plans: []plan{uneven}, maxKeys: 1, collides: true,
		setup: ops{take(0, 1), tick(2)}, threads: []ops{{sweep()}, twice}},
	{name: "sweep of a record against a Take", plans: []plan{plain}, maxKeys: 1, collides: true, setup: idle, threads: []ops{{sweep()}, once}},
	{name: "sweep of a subject against a Take", plans: []plan{{{"s", sliding, 2}}}, maxKeys: 1, collides: true,
		setup: idle, threads: []ops{{sweep()}, once}},
	{name: "sweep against Settle and Finish", plans: []plan{holding}, maxKeys: 1,
		setup: ops{take(0, 1), tick(2)}, threads: []ops{{sweep()}, {finish(), charge(1)}}},
	{name: "revival against revival", plans: []plan{uneven}, maxKeys: 1, setup: swept, threads: twoTakes},
	{name: "revival against new rates", plans: []plan{uneven, {{"x", fixed, 3}, {"y", daily, 4}}}, maxKeys: 1,
		setup: swept, threads: []ops{{override(1)}, once}},

	{name: "new rates against two Takes in turn", plans: []plan{plain, raised}, long: true, collides: true,
		setup: once, threads: []ops{{override(1)}, twice}},
	{name: "new rates against two callers", plans: []plan{plain[:1], raised[:1]}, long: true, collides: true,
		setup: once, threads: []ops{{override(1)}, once, once}},
	{name: "new rates against a log's growth", plans: []plan{{{"y", log, 2}}, {{"y", log, 3}}}, long: true, collides: true,
		setup: once, threads: []ops{{override(1)}, once}},
	{name: "Reload that parks against Takes", plans: []plan{plain, replaced}, long: true, collides: true, setup: once, threads: []ops{{reload(1)}, twice}},
	{name: "sweep of a record against Takes", plans: []plan{plain}, maxKeys: 1, long: true, collides: true, setup: idle, threads: []ops{{sweep()}, twice}},
}

func TestRecords(t *testing.T) { exploreStories(t, records) }

func exploreStories(t *testing.T, stories []story) {
	needOverlay(t)
	for _, s := range stories {
		t.Run(s.name, func(t *testing.T) {
			build, histories := s.program()
			explore(t, build, histories, s.collides, s.long)
		})
	}
}

func TestRecordsAreLockFree(t *testing.T) {
	needOverlay(t)
	// A call alone may charge, undo and charge again, and follows two moves at most for each word.
	const maxSteps = 128
	plans := func(first limit) []plan {
		return []plan{{first, {"x", bucket, 4}, {"y", flight, 4}}, {{first.name, first.algorithm, 5}, {"x", bucket, 5}, {"y", flight, 5}}}
	}
	calls := ops{take(0, 1), refund(), finish(), take(0, 1), take(0, 4)}
	for path, first := range map[string]limit{"plain": {"w", fixed, 4}, "ring": {"w", sliding, 4}, "subject": {"s", fixed, 4}} {
		for _, s := range []story{
			{name: "rebuild", setup: crowd, threads: []ops{{take(6, 1)}, calls}},
			{name: "new rates and back", setup: once, threads: []ops{{override(1), override(0)}, calls}},
			{name: "Reload and back", setup: once, threads: []ops{{reload(1), reload(0)}, calls}},
			{name: "sweep", maxKeys: 1, setup: once, threads: []ops{{sweep()}, calls}},
		} {
			t.Run(s.name+"/"+path, func(t *testing.T) {
				s.plans = plans(first)
				build, _ := s.program()
				steps := maxSteps
				if path == "subject" && s.threads[0][0] == override(1) {
					steps *= 2 // the caller converts the subject's record
				}
				park(t, build, steps)
			})
		}
	}
	t.Run("a first word's lock is detected", func(t *testing.T) {
		build, _ := (&story{plans: []plan{plain}, threads: []ops{{override(0)}, once}}).program()
		_, _, err := sched.Park(build)
		require.ErrorIs(t, err, sched.ErrBlocked)
	})
}
