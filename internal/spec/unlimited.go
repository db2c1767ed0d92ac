package spec

import (
	"math"

	"github.com/weir/weir/internal/state"
)

// Lift returns a meter that grants everything and charges nothing. The usage that r has counted
// stays, and runs out as it would under r, so r can take over again. Its Limit is still r's.
func (r *Meter) Lift() Meter {
	m := *r
	m.Lifted = true
	m.Gate = nil
	m.Algorithm = lifted{r.Algorithm}
	if growing, ok := r.Algorithm.(state.Growing); ok {
		m.Algorithm = liftedGrowing{lifted{r.Algorithm}, growing}
	}
	return m
}

// lifted leaves all but decisions to the algorithm that counted the usage.
type lifted struct{ state.Algorithm }

type liftedGrowing struct {
	lifted
	state.Growing
}

func (l lifted) Take(s state.State, seen uint64, now int64, op state.Op) (state.Outcome, state.Receipt) {
	out := state.Outcome{Status: state.Granted}
	if op.Cost == 0 { // a balance says for how long the earlier usage counts
		out, _ = l.Algorithm.Take(s, seen, now, op)
	}
	out.Remaining = math.MaxInt64
	return out, state.Receipt{At: now}
}
