package main

// mutant is one way to break weir: in file, the text old becomes new.
type mutant struct{ name, file, old, new string }

func mutants() []mutant {
	return []mutant{
		{
			"drop without rechecking", "internal/table/sweep.go",
			"} else if s.retire(state.Dropped) {",
			"} else if s.release() && a.hold(at).retire(state.Dropped) {",
		},
		{
			"copy without retrying", "internal/table/rebuild.go",
			"moved = s.retire(state.Moved)",
			"moved = s.retire(state.Moved) || from.hold(src).retire(state.Moved)",
		},
		{
			"read the clock first", "internal/table/table.go",
			"if s := t.Find(k); s.Present() {\n\t\t\t// The clock is read after the head, on every attempt.\n\t\t\tout, receipt = s.Take(t.clock.Now(), op)",
			"now := t.clock.Now()\n\t\tif s := t.Find(k); s.Present() {\n\t\t\tout, receipt = s.Take(now, op)",
		},
		{
			"deny on the early clock", "internal/table/allow.go",
			"case early >= 0 && s.a == a && s.pass(g.Floor(early)) == state.Granted:\n\t\treturn state.Granted",
			"case early >= 0 && s.a == a:\n\t\tstatus = s.pass(g.Floor(early))",
		},
		{
			"insert without looking again", "internal/table/insert.go",
			"if s.Present() || t.assign == nil && p.Rule != sh.ruleOf(s.a) {",
			"if s.Present() {\n\t\ts.seen = state.Dropped\n\t}\n\tif t.assign == nil && p.Rule != sh.ruleOf(s.a) {",
		},
		{
			"advance the ring without sealing", "ring/sliding.go",
			"if seen&sealed == 0 && !atomic.CompareAndSwapUint64(s.Head, seen, seen|sealed) {\n\t\t\treturn false\n\t\t}\n\t\tseen |= sealed",
			"",
		},
		{
			"close a sub-window over any cell", "ring/sliding.go",
			"r.window(old) >= r.window(counter) || ",
			"",
		},
		{
			"wait for the sealer", "ring/sliding.go",
			"if seen&sealed == 0 && !atomic",
			"if seen&sealed != 0 || !atomic",
		},
		{
			"refund to a cell without the lock", "ring/sliding.go",
			"if !f.Exclusive {",
			"if false {",
		},
	}
}
