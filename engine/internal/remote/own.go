package remote

import (
	"context"

	"github.com/weir/weir/engine/internal/usage"
)

// An auto limit guards this process, so the store never hears of it. It is decided in the records,
// before the store is asked, and an outage changes nothing about it.

// isOwn reports whether k is this process's own. A slot that a store gave before its limit became auto is not.
func isOwn(k *usage.Check) bool { return k.Guard.Auto() && k.Stored == nil }

func hasOwn(c *usage.Call) bool {
	checks := c.Checks()
	for i := range checks {
		if isOwn(&checks[i]) {
			return true
		}
	}
	return false
}

// pick makes part a copy of c with only its own checks, or with only the others.
func pick(part, c *usage.Call, own bool) {
	checks := c.Checks()
	for i := range checks {
		checks[i].Local = isOwn(&checks[i]) != own
	}
	c.RestIn(part)
	part.Hash = c.Hash
	part.Stamp = c.Stamp
	part.Sample = c.Sample
	part.Waiting = c.Waiting
}

// applyWithOwn is Apply for a call that has checks of its own.
func (r *Remote) applyWithOwn(ctx context.Context, c *usage.Call) {
	var own, others usage.Call
	pick(&own, c, true)
	pick(&others, c, false)
	r.Records.Find(&own)
	r.Records.Apply(&own)

	decides := c.Op <= usage.Peek && own.Checks()[0].Purpose != usage.Read
	switch {
	case decides && !own.Allowed:
		passAll(&others)
		others.Unsure = own.Unsure
	case len(others.Checks()) == 0:
		others.Allowed = true
	default:
		r.applyShared(ctx, &others)
	}
	if c.Op == usage.Take && !others.Allowed {
		r.undoOwn(&own)
	}

	c.Join(&others)
	c.Guessed = others.Guessed
	c.Local = others.Local
	c.Unsent = others.Unsent
	c.Now = own.Now
	c.Stamp = own.Stamp // it is from before all the charges
	checks, answers := c.Checks(), own.Checks()
	for i := range checks {
		if isOwn(&checks[i]) {
			checks[i] = answers[0]
			answers = answers[1:]
		}
	}
}

// undoOwn frees the slots of a request that was denied after all. They give no sample.
func (r *Remote) undoOwn(own *usage.Call) {
	checks := own.Checks()
	for i := range checks {
		k := &checks[i]
		if !k.Charged {
			continue
		}
		undo := own.Aside(usage.Finish, k.Step, usage.Spend, -k.Cost)
		undo.Now, undo.Stamp = own.Now, own.Stamp
		undo.Checks()[0].Mark = k.Mark
		r.Records.Apply(&undo)
		k.Charged = false
	}
}
