package engine

import (
	"strings"

	"github.com/weir/weir/internal/calendar"
)

// The most limits that may apply to one request. They bound the size of a Result.
const (
	maxChecks   = 16
	maxWeighted = 4
)

// config is a compiled Policy. Reload replaces it whole, and SetTenant changes
// only its tenants and its caches.
type config struct {
	tenants     *tenants
	fallback    *binding // of the tenants not listed; nil if they are denied
	defaultPlan string
	global      *plan
	plans       map[string]*plan
	// likely holds the first few ledgers that are per tenant. Their slots are
	// prefetched before a tenant is looked up, so that the cache misses overlap.
	likely []*ledger

	// The rest is guarded by Engine.changing.
	ledgers   map[ledgerID]*ledger
	meters    map[allowance]*meter
	calendars map[allowance]*calendar.Calendar
	bindings  map[settings]*binding // those with no overrides
	// displaced holds how the policy lists a tenant that has since been set or deleted.
	displaced map[string]*binding
}

// plan is the global limits followed by a plan's own.
type plan struct {
	name    string
	limits  []limit
	byName  map[string]int // lower-case name to index
	tallies *tallies
}

// limit is a Rule as it applies to one tenant.
type limit struct {
	*definition
	ledger *ledger
	meter  *meter
}

// definition is the part of a Rule that no tenant can override.
type definition struct {
	name     string
	scope    Scope
	routes   []string // with no trailing slash
	weighted bool
	shadow   bool
	tallies  *tallies
}

func (d *definition) applies(route string) bool {
	for _, prefix := range d.routes {
		if rest, ok := strings.CutPrefix(route, prefix); ok && (rest == "" || rest[0] == '/') {
			return true
		}
	}
	return len(d.routes) == 0
}

// binding is what applies to a tenant. It is immutable, and tenants with the same
// settings and no overrides share one.
type binding struct {
	settings
	// changes hold the limits that differ from the plan's, by an override or by
	// the tenant's cycle.
	changes []change
}

type settings struct {
	plan        *plan
	cycle       cycle
	followsPlan bool // its Tenant named no plan, and so has the default
	set         bool // by SetTenant, not by the policy
}

type change struct {
	ledger     *ledger
	meter      *meter
	index      int32
	overridden bool
}

func (c *config) binding(tenant string) *binding {
	if b, ok := c.tenants.Load(tenant); ok {
		return b
	}
	return c.fallback
}

func (b *binding) limit(i int) limit {
	l := b.plan.limits[i]
	for _, c := range b.changes {
		if int(c.index) == i {
			l.ledger, l.meter = c.ledger, c.meter
		}
	}
	return l
}

// named returns the limit with this lower-case name. b may be nil.
func (b *binding) named(name string) (limit, bool) {
	if b == nil {
		return limit{}, false
	}
	i, ok := b.plan.byName[name]
	if !ok {
		return limit{}, false
	}
	return b.limit(i), true
}

// tenant returns the Tenant that b was made from.
func (b *binding) tenant() Tenant {
	t := Tenant{Plan: b.plan.name, Zone: b.cycle.zone, BillingDay: b.cycle.billingDay}
	if b.followsPlan {
		t.Plan = ""
	}
	for _, c := range b.changes {
		if c.overridden {
			if t.Overrides == nil {
				t.Overrides = map[string]string{}
			}
			t.Overrides[b.plan.limits[c.index].name] = formatAllowance(c.meter.allowance.Spec)
		}
	}
	return t
}
