package usage

import (
	"github.com/weir/weir/engine/internal/fair"
	"github.com/weir/weir/internal/state"
)

// A step's Guard has its say between judging and committing. The word's own CAS still decides every
// grant, so a race can cost fairness, but never passes the limit.

// who returns c's tenant as k's Guard sees it.
func (u *Records) who(c *Call, k *Check) fair.Who {
	if c.Hash == 0 { // only Identify sets it
		c.Hash = u.tenants.Key(c.Tenant).Hash()
	}
	who := k.Guard.Who(c.Terms, &c.Extras)
	who.Tenant = c.Hash
	return who
}

// guard lets the Guards deny checks that have room. It returns the check, if any, whose tag has been
// charged ahead of the commit, and whether some other Guard must hear of the commit.
func (u *Records) guard(c *Call, checks []Check) (ahead *Check, others bool) {
	for i := range checks {
		k := &checks[i]
		switch {
		case k.Guard == nil:
			continue
		case k.Holds:
			u.guardSlots(c, k)
			others = true
		case k.Guard.Bucket.Skips(k.Out.Remaining, c.Now) && k.Passed():
			continue
		case u.guardBucket(c, k, ahead == nil):
			ahead = k
			continue
		default:
			others = true
		}
		c.Allowed = c.Allowed && !k.Denies()
	}
	return ahead, others
}

// refuse makes k a denial. Whatever its limit has left is not for this caller.
func (k *Check) refuse(now, wait int64) {
	k.Answer(state.Outcome{Status: state.Limited, RetryAfter: wait, ResetAfter: max(k.ResetAfter(now), wait)})
}

// noteGuarded tells the Guards what commit has charged, but for the check that was charged ahead.
func (u *Records) noteGuarded(c *Call, checks []Check, ahead *Check) {
	for i := range checks {
		if k := &checks[i]; k.Charged && k.Guard.Auto() && !k.fitsCap() && !k.Shadow {
			u.undo(c, checks)
			k.refuse(c.Now, inFlightHint)
			return
		}
	}
	for i := range checks {
		if k := &checks[i]; k.Charged && k.Guard != nil && k != ahead {
			u.noteUnits(c, k)
		}
	}
}

// noteUnits tells k's Guard of a charge, or of a correction that has been made.
func (u *Records) noteUnits(c *Call, k *Check) {
	if k.Holds {
		u.noteSlots(c, k)
	} else {
		u.noteBucket(c, k)
	}
}
