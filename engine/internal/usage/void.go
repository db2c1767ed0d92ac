package usage

import (
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/resets"
)

// Stamp returns what a grant made now would have. It changes with every reset.
func (u *Records) Stamp() resets.Stamp { return u.resets.Now() }

// ResetSince reports whether who's key in a ledger has been reset since a grant with this Stamp.
func (u *Records) ResetSince(granted resets.Stamp, l *plan.Ledger, who *Caller) bool {
	return granted != u.resets.Now() && u.resets.Voids(u.Hash(l, who), granted, 0)
}
