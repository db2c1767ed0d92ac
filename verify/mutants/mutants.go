package main

// mutant is one way to break weir, by some edits to one file.
type mutant struct {
	name, file string
	edits      []edit
}

// edit replaces a text that is in the file once.
type edit struct{ old, new string }

func replace(old, with string) []edit { return []edit{{old, with}} }
func before(old, text string) []edit  { return replace(old, text+"\n"+old) }
func after(old, text string) []edit   { return replace(old, old+"\n"+text) }

// delay moves a statement to after a later one.
func delay(statement, later string) []edit {
	return append(replace(statement, ""), after(later, statement)...)
}

func mutants() []mutant {
	const life, sliding, usage = "internal/table/life.go", "ring/sliding.go", "engine/internal/usage/"
	const keeper, stock = "engine/internal/advance/keeper.go", "engine/internal/advance/stock.go"
	return []mutant{
		{"drop without rechecking", life, replace("dropped := w.retire(state.Dropped)",
			"dropped := w.endRead(); if dropped { w.beginRead(); dropped = w.retire(state.Dropped) }")},
		{"copy without retrying", life, after("moved = w.retire(state.Moved)", "if !moved { w.beginRead(); moved = w.retire(state.Moved) }")},
		{"read the clock first", "shard.go", append(replace("now := s.clock.Now()\n\t\t\tout, receipt", "out, receipt"),
			after("out.Status == state.Retry; {", "now := s.clock.Now()")...)},
		{"miss a key added during a move", "internal/table/array.go", replace("next.takesNew || seen == state.Moved", "seen == state.Moved")},
		{"follow a stale absence", "internal/table/array.go", replace("return a.head(at) == seen", "return true")},
		{"move a head without retrying", "internal/table/words.go", replace("atomic.CompareAndSwapUint64(s.Head(), s.Seen, state.Moved)",
			"atomic.SwapUint64(s.Head(), state.Moved) != 0")},
		{"date a new key before a sweep", "shard.go", replace("max(now, sh.SweptAt())", "now")},
		{"add under an old limit", "shard.go", replace("slot.Live() || r != s.inForce[k.Shard()].Load()", "slot.Live()")},
		{"deny on the early clock", "allow.go", before("case early >= 0 && pass(", "case early >= 0: status = pass(slot, g, g.GridFloor(early))")},
		{"insert without looking again", "shard.go", before("present := slot.Live()", "if slot.Live() && !r.Grows { slot.Seen = state.Dropped }")},
		{"advance the ring without sealing", sliding, []edit{{"if seen&sealed == 0 && !atomic", "if false && !atomic"}, {"seen |= sealed", ""}}},
		{"close a sub-window over any cell", sliding, replace("r.window(old) >= r.window(counter)", "false")},
		{"wait for the sealer", sliding, replace("if seen&sealed == 0 && !atomic", "if seen&sealed != 0 || !atomic")},
		{"refund to a cell without the lock", sliding, replace("if !f.Exclusive {", "if false {")},

		{"record: forward set after Moved", usage + "record.go", delay("old.setHeader(old.header | head&forward)", "old.moveTo(r, less)")},
		{"record: left set before the move", usage + "record.go", replace("old.header | head&forward", "old.header | head")},
		{"record: reshaped in place", usage + "record.go", before("if n := len(base.Columns);", `
			fits := len(columns) == len(base.Columns) && len(parked) == 0
			for i, c := range base.Columns {
				fits = fits && c.Ledger == columns[i].Ledger && c.Rule.Gate != nil && columns[i].Rule.Gate != nil
			}
			if fits {
				for w, c := range r.live {
					for !w.Swap(base.Find(c.Ledger).Rule.Import(nil, layoutsOf(a).records.clock.Now(), w.Export(nil))) {
					}
				}
				columns = base.Columns
			}`)},
		{"record: wait for the mover", usage + "record.go", replace("if !r.follow(k) {", "if t.Lock(k).Unlock(k); true {")},
		{"record: slot Moved before its words", usage + "layouts.go", before("r.moveTo(&to, nil)", "atomic.StoreUint64(s.Head(), state.Moved)")},
		{"record: dead with a live word", usage + "layouts.go", replace("if !stays {", "if goes || !stays {")},
		{"record: parked word left by a rebuild", usage + "layouts.go", replace("parked = r.layout.Parked()", "w := r.word(c); w.Drop(r.account(c))")},
		{"record: no undo on the plain path", usage + "plain.go", replace("for i++; i < len(columns); i++ {", "for false {")},
		{"record: no undo on the general path", usage + "decide.go", replace("c.Raced = true; c.Charged {", "c.Raced = true; false {")},
		{"record: undo does not follow Moved", usage + "decide.go", replace("return findWord(t, k, ledger)", `
			if own := new(record); r.Reason == state.Undone && own.find(t, k) && own.column(ledger) != nil {
				return own.word(own.column(ledger))
			}
			return findWord(t, k, ledger)`)},
		{"record: subject counted after its terms", usage + "change.go", append(replace("u.holds(who.Tenant, 1)", ""),
			before("u.shape(sh, k, &r, terms, base, c)",
				"if !r.alive() && g.Scope == plan.Subject { u.holds(who.Tenant, 1) }")...)},
		{"record: revived without the lock", usage + "change.go", after("op state.Op) (state.Outcome, state.Receipt) {", `
			if w, r := findWord(t, k, c.Ledger), new(record); w.Seen == state.Dropped && op.Writes() && r.find(t, k) && c.Ledger.Keys.Claim(0) {
				c.word.Rule = w.Rule
				return w.Prepare(r.account(c.Column), op)
			}`)},
		{"record: word forgotten as it is parked", usage + "change.go", replace("!w.DropIfIdle(r.account(c), u.clock.Now())",
			"!(w.Idle(u.clock.Now()) && func() bool { w.Drop(r.account(c)); return true }())")},
		{"record: credit without the lock", usage + "admin.go", replace("defer t.Lock(k).Unlock(k)", "")},
		{"record: dropped log's key not claimed", usage + "change.go", replace("wasLive && !w.Live()", "wasLive && false")},

		{"advance: no hold in the charge", "engine/advance.go", append(
			before("err := s.e.do(context.Background(), call)", "if s.check.Rule.Spec.Books() { call.Hold = 0 }"),
			before("return advance.Drawn{Units:", "if s.check.Rule.Spec.Books() { call.Lasts = hold }")...)},
		{"advance: no hold in the store's charge", "verify/fleet/store_test.go", replace("v.debt = max(v.debt, v.n*int64(call.Hold))", "")},
		{"advance: a block does not lapse", stock, replace("return now.Steady >= b.until.Steady || now.Wall >= b.until.Wall", "return false")},
		{"advance: a block outlasts a machine's sleep", stock, replace(" || now.Wall >= b.until.Wall", "")},
		{"advance: a block outlasts its window", keeper, replace("min(drawn.Lasts, k.hold)", "k.hold")},
		{"advance: a hold counted from the reply", keeper, replace("k.add(drawn, sent, now)", "k.add(drawn, k.all.clock.Read(), now)")},
		{"advance: no early end for drift", keeper, replace("lasts - (lasts+driftParts-1)/driftParts", "lasts")},
		{"advance: handed back twice", keeper, after("k.source.HandBack(b.Receipt, left)", "k.source.HandBack(b.Receipt, left)")},
		{"advance: a bucket's block handed back", keeper, replace("left > 0 && !k.key.Rule.Spec.Books()", "left > 0")},
		{"advance: a denial keeps its blocks' units", "engine/advance.go", replace("e.undoBlocks(who, checks, &res.grant)", "")},
	}
}
