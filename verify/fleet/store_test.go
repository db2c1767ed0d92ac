package fleet

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

// model is a store's arithmetic, in integers. Its times are those of its own clock, which is the true one.
type model map[string]*account

// account is one key of one limit.
type account struct {
	// A bucket's debt is in units × its period, so it drains by n each nanosecond.
	debt, n, at int64
	// Any other limit's units count until they expire. The oldest are first.
	held []entry
	net  int64 // all that was ever charged, less the refunds
}

type entry struct{ expires, units int64 }

func keyOf(call *engine.Call, c *engine.Check) string {
	switch c.Scope {
	case engine.ScopeGlobal:
		return c.Name
	case engine.ScopeTenant:
		return c.Name + "/" + call.Tenant
	default:
		return c.Name + "/" + call.Tenant + "/" + call.Subject
	}
}

// view is an account under one Check, at one time.
type view struct {
	*account
	c   *engine.Check
	now int64
}

func (m model) open(call *engine.Call, c *engine.Check, now int64) view {
	key := keyOf(call, c)
	if m[key] == nil {
		m[key] = &account{at: now}
	}
	a := m[key]
	a.debt, a.n, a.at = max(a.debt-a.n*(now-a.at), 0), c.N, now
	a.held = slices.DeleteFunc(a.held, func(e entry) bool { return e.expires <= now })
	return view{a, c, now}
}

func (v view) isBucket() bool { return strings.HasSuffix(v.c.Algorithm, "bucket") }

func (v view) room() int64 {
	used := int64(0)
	if v.isBucket() {
		used = ceil(v.debt, int64(v.c.Period))
	}
	for _, e := range v.held {
		used += e.units
	}
	return max(v.c.Burst-used, 0)
}

// slot returns the end of the present window or sub-window, and when its units expire.
func (v view) slot() (end, expires int64) {
	period := int64(v.c.Period)
	switch v.c.Algorithm {
	case "fixed-window":
		end = (v.now/period + 1) * period
		return end, end
	case "sliding-window":
		width := period / int64(v.c.Slots)
		end = (v.now/width + 1) * width
		return end, end + period
	case "calendar":
		_, t := v.c.Calendar(time.Unix(0, v.now))
		return t.UnixNano(), t.UnixNano()
	case "sliding-log":
		return v.now, v.now + period
	default:
		return v.now, v.now + int64(time.Hour)
	}
}

// wait returns the time until there is room for cost.
func (v view) wait(cost int64) time.Duration {
	if cost > v.c.Burst {
		return weir.Never
	}
	if v.isBucket() {
		return time.Duration(ceil(max(v.debt-(v.c.Burst-cost)*int64(v.c.Period), 0), v.n))
	}
	for _, e := range slices.Backward(v.held) {
		if cost += e.units; cost > v.c.Burst {
			return time.Duration(e.expires - v.now)
		}
	}
	return 0
}

// charge's receipt is when the debt that it leaves has drained, or its units expire.
func (v view) charge(units int64) {
	var until int64
	if v.net += units; v.isBucket() {
		v.debt += units * int64(v.c.Period)
		until = v.now + v.debt/v.n
	} else {
		if _, until = v.slot(); len(v.held) == 0 || v.held[len(v.held)-1].expires != until {
			v.held = append(v.held, entry{expires: until})
		}
		v.held[len(v.held)-1].units += units
	}
	v.c.Receipt = strconv.FormatInt(until, 10)
}

func (v view) refund(units int64) error {
	until, err := strconv.ParseInt(v.c.Receipt, 10, 64)
	if v.net -= units; v.isBucket() {
		v.debt -= min(units*int64(v.c.Period), max(until-v.now, 0)*v.n, v.debt)
	} else if i := slices.IndexFunc(v.held, func(e entry) bool { return e.expires == until }); i >= 0 {
		v.held[i].units = max(v.held[i].units-units, 0)
	}
	return err
}

func (v view) draw(call *engine.Call) {
	owed := v.debt
	if call.Lasts = call.Hold; v.isBucket() {
		v.debt = max(v.debt, v.n*int64(call.Hold))
	} else {
		end, _ := v.slot()
		call.Lasts = min(call.Hold, time.Duration(end-v.now))
	}
	if call.Drawn = min(v.room(), v.c.Cost) / call.Lot * call.Lot; call.Drawn > 0 {
		v.charge(call.Drawn)
	} else {
		v.debt = owed
	}
	v.c.Allowed, v.c.Remaining, v.c.RetryAfter, v.c.ResetAfter = call.Drawn > 0, v.room(), v.wait(call.Lot), v.wait(v.c.Burst)
}

func (m model) do(call *engine.Call, now int64) error {
	switch call.Op {
	case engine.OpTake, engine.OpPeek:
		m.take(call, now)
	case engine.OpPeekBatch:
		for _, one := range call.Batch {
			m.take(one, now)
		}
	case engine.OpDraw:
		m.open(call, &call.Checks[0], now).draw(call)
	case engine.OpSettle:
		for i := range call.Checks {
			if v := m.open(call, &call.Checks[i], now); v.c.Cost > 0 {
				v.charge(v.c.Cost)
			} else if err := v.refund(-v.c.Cost); err != nil {
				return err
			}
		}
	case engine.OpFinish: // the model frees no slots, since no test fills an in-flight limit
	default:
		return fmt.Errorf("the model has no operation %d", call.Op)
	}
	return nil
}

func (m model) take(call *engine.Call, now int64) {
	charges := call.Op == engine.OpTake
	for i := range call.Checks {
		c := &call.Checks[i]
		v := m.open(call, c, now)
		c.Remaining, c.RetryAfter, c.ResetAfter = v.room(), v.wait(c.Cost), v.wait(c.Burst)
		if c.Allowed = c.Cost <= c.Remaining; c.Allowed && !c.Probe {
			c.Remaining -= c.Cost
		}
		charges = charges && (c.Allowed || c.Shadow)
	}
	for i := range call.Checks {
		if c := &call.Checks[i]; charges && c.Allowed && !c.Probe {
			m.open(call, c, now).charge(c.Cost)
		}
	}
}

func ceil(a, b int64) int64 { return (a + b - 1) / b }
