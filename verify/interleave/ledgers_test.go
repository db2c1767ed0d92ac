package interleave

import "slices"

// This file is the specification of an Engine. It shares no code with weir.
//
// A call is under one plan, which its tenant had at some time during the call. Each
// ledger, taken alone, must then have a serial order as an account. It holds all the
// grants and none of the denials, so the final balances show any charge that was lost or
// left behind. A denial needs only that the limit which it names had no room beside the
// other Takes under way.

// find returns p's limit that has l's ledger, or nil.
func (p plan) find(l limit) *limit {
	for i := range p {
		if p[i].name == l.name && p[i].algorithm == l.algorithm {
			return &p[i]
		}
	}
	return nil
}

func (l limit) cost(e *event) int {
	if l.weighted() {
		return e.n
	}
	return 1
}

// explained reports whether the ledgers have serial orders under some choice of a plan
// for each event, given those chosen for the first few.
func (t *telling) explained(chosen []plan, tenants []int) bool {
	if len(chosen) < len(t.events) {
		return slices.ContainsFunc(t.plansFor(t.events[len(chosen)]), func(p plan) bool { return t.explained(append(chosen, p), tenants) })
	}
	var done plan
	for _, l := range slices.Concat(t.plans...) {
		if done.find(l) != nil {
			continue
		}
		done = append(done, l)
		for _, tenant := range tenants {
			if !(account{algorithm: l.algorithm, n: l.n}).explains(t.ledger(l, tenant, chosen)) {
				return false
			}
		}
	}
	return true
}

// plansFor returns the plans that e may be under. All changes are made by one thread.
func (t *telling) plansFor(e *event) []plan {
	if e.changes() {
		return t.plans[e.n : e.n+1]
	}
	plans := []plan{t.plans[0]}
	for _, c := range t.events {
		switch {
		case !c.changes() || c.key != none && c.key != e.key || e.verb != "Take" && e.verb != "Peek" || c.follows(e):
		case e.follows(c):
			plans = []plan{t.plans[c.n]}
		default:
			plans = append(plans, t.plans[c.n])
		}
	}
	// A denial cannot be under a plan that lacks its limit.
	return slices.DeleteFunc(plans, func(p plan) bool {
		return e.limit != "" && !slices.ContainsFunc(p, func(l limit) bool { return l.name == e.limit })
	})
}

// ledger returns the events as tenant's account in l's ledger sees them.
func (t *telling) ledger(l limit, tenant int, chosen []plan) (events []*event) {
	shares := func(e *event) bool { return e.key == tenant || e.key == none || l.name == "g" }
	for i, e := range t.events {
		own, seen := chosen[i].find(l), *e
		switch {
		case own == nil || !shares(e):
			continue
		case e.changes():
			seen.op = setLimit(own.n)
		case e.verb == "Take" && e.allowed:
			seen.op = op{verb: "Allow", n: l.cost(e)}
		case e.verb == "Take" && e.limit == l.name:
			seen.op = op{verb: "Allow"}
			for _, o := range t.events {
				if o.verb == "Take" && shares(o) && !o.follows(e) && !e.follows(o) {
					seen.n += l.cost(o)
				}
			}
		case (e.verb == "Credit" || e.verb == "Reset") && l.name == t.plans[0][0].name:
		case (e.verb == "Finish" || e.verb == "FinishCopy") && l.algorithm == flight:
			seen.op = refund()
		case (e.verb == "Refund" || e.verb == "Charge") && l.weighted(), e.verb == "Peek" && e.limit == l.name:
		default:
			continue
		}
		events = append(events, &seen)
	}
	return events
}
