package usage

import (
	"sync"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/state"
)

// ID returns the id under which c must act once, or "". A call that follows from another has
// that one's Extras, but not its id.
func (c *Call) ID() string {
	if c.Follows || c.Op != Charge && c.Op != Credit {
		return ""
	}
	return c.Extras.ID()
}

// IDs makes the calls that have one id take turns. The ids themselves are timers in the records.
type IDs struct{ turns [64]sync.Mutex }

// idRule is no Timer, since made-up tenants may use the reserve of keys for those.
var idRule = plan.Rule{Name: "ids"}

// Once calls act unless c's tenant has used c's id, and uses the id up if act reports that it has
// acted. It returns Granted if it has called act, Full if there is no room for the id, and otherwise
// Limited. act runs within Together.
func (ids *IDs) Once(u *Records, c *Call, act func() bool) (status state.Status) {
	step := *u.Policy().IDs
	step.Rule = &idRule
	who := Caller{Tenant: c.Tenant, Subject: c.ID(), Terms: c.Terms}
	timer := Check{Step: &step}
	life := plan.IDLife.Milliseconds()
	u.Together(func() {
		turn := &ids.turns[u.Hash(step.Ledger, &who)%uint64(len(ids.turns))]
		turn.Lock()
		defer turn.Unlock()
		u.look(&who, &timer, state.Op{Cost: life, Mode: state.Peek})
		status = timer.Out.Status
		if status == state.Granted && act() {
			u.look(&who, &timer, state.Op{Cost: life, Mode: state.Charge})
		}
	})
	u.others.Tend(u.clock.Now())
	if status == state.Overflow {
		return state.Limited
	}
	return status
}
