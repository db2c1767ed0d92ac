package engine

import (
	"fmt"
	"strings"
	"sync"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/ratio"
)

// maxAlerts bounds those that wait for a slow handler.
const maxAlerts = 1 << 16

// Alert says that a key has reached one of a limit's alert_at percentages. It comes once in a
// period, from the replica whose call crossed it, and again only if a refund is followed by
// another crossing.
type Alert struct {
	// Tenant and Subject are empty unless the limit is per them.
	Tenant, Subject string
	Name            string
	Percent         int
	Used, Quota     int64
	// Labels are those that the limit is per, as in "model=large,region=eu".
	Labels string
}

// alerts hands Alerts to their handler, from a goroutine that lasts while there are any.
type alerts struct {
	*options
	mu      sync.Mutex
	waiting []Alert
	dropped int
	done    chan struct{} // nil unless the goroutine runs
}

// check sends an Alert for each percentage that a charge has crossed.
func (a *alerts) check(who *usage.Caller, checks []usage.Check) {
	for i := 0; i < len(checks) && a.onAlert != nil; i++ {
		c := &checks[i]
		for _, percent := range c.Limit.AlertAt {
			if !c.Charged {
				break
			}
			quota := c.Judge().Spec.N
			if at := max(int64(ratio.Ceil(uint64(quota), uint64(percent), 100)), 1); c.Used >= at && c.Used-c.Cost < at {
				a.send(alertOf(who, c, percent, quota))
			}
		}
	}
}

func alertOf(who *usage.Caller, c *usage.Check, percent int, quota int64) Alert {
	g := c.Ledger.Group
	alert := Alert{Name: c.Limit.Name, Percent: percent, Used: c.Used, Quota: quota}
	if g.Scope >= plan.Tenant {
		alert.Tenant = strings.Clone(who.Tenant)
	}
	if g.Scope == plan.Subject {
		alert.Subject = strings.Clone(who.Subject)
	}
	var pairs []string
	for _, label := range g.Labels {
		pairs = append(pairs, label+"="+who.Extras.Label(label))
	}
	alert.Labels = strings.Join(pairs, ",")
	return alert
}

func (a *alerts) send(alert Alert) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.waiting) == maxAlerts {
		a.dropped++
		return
	}
	if a.waiting = append(a.waiting, alert); a.done == nil {
		a.done = make(chan struct{})
		go a.deliver()
	}
}

func (a *alerts) deliver() {
	for {
		a.mu.Lock()
		batch, dropped := a.waiting, a.dropped
		if a.waiting, a.dropped = nil, 0; batch == nil {
			close(a.done)
			a.done = nil
			a.mu.Unlock()
			return
		}
		a.mu.Unlock()
		for _, alert := range batch {
			a.onAlert(alert)
		}
		if dropped > 0 {
			a.onError(fmt.Errorf("engine: %d alerts were dropped: their handler is too slow", dropped))
		}
	}
}

func (a *alerts) wait() {
	a.mu.Lock()
	done := a.done
	a.mu.Unlock()
	if done != nil {
		<-done
	}
}
