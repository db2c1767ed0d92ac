package engine

// Policy says which limits apply to whom. An Engine copies what it needs from a
// Policy, which may be changed afterwards.
type Policy struct {
	// DefaultPlan is for the tenants that are not listed. Without it they are denied.
	DefaultPlan string `json:"default_plan,omitempty" yaml:"default_plan,omitempty"`
	// Global limits are shared by all tenants. Each has one allowance, or one for each value of its labels.
	Global  []Rule            `json:"global,omitempty" yaml:"global,omitempty"`
	Plans   map[string][]Rule `json:"plans" yaml:"plans"`
	Tenants map[string]Tenant `json:"tenants,omitempty" yaml:"tenants,omitempty"`
	// Labels and Costs name what the rules may use of Request.With and Request.WithCost.
	Labels []string `json:"labels,omitempty" yaml:"labels,omitempty"`
	Costs  []string `json:"costs,omitempty" yaml:"costs,omitempty"`
}

// Rule is one named limit.
type Rule struct {
	// Name is unique, in any letter case, among the global limits and a plan's.
	// Usage is kept under it.
	Name string `json:"name" yaml:"name"`
	// Limit is the text form of a weir.Limit other than a warm-up,
	// "calendar n/day", "calendar n/week", "calendar n/month", the same with "paced" and an
	// optional "ahead=15m", "paced n/flight", "total n", "in-flight n", or for a global limit
	// "in-flight auto" with an optional "min=4" and "max=1000".
	Limit string `json:"limit" yaml:"limit"`
	// Per is "tenant", which is the default, "subject", a label, or several of them joined
	// by commas. A global limit may only be per labels.
	Per string `json:"per,omitempty" yaml:"per,omitempty"`
	// Routes are path prefixes of whole segments, such as "/search" or "POST /users/{id}".
	// With none, the limit applies to every request.
	Routes []string `json:"routes,omitempty" yaml:"routes,omitempty"`
	// Weighted limits charge the request's Cost. The others charge 1.
	Weighted bool `json:"weighted,omitempty" yaml:"weighted,omitempty"`
	// Shadow limits never deny, but report when they would have.
	Shadow bool `json:"shadow,omitempty" yaml:"shadow,omitempty"`
	// ExceptRoutes are left out of what Routes cover.
	ExceptRoutes []string `json:"except_routes,omitempty" yaml:"except_routes,omitempty"`
	// When applies the limit only if each of these labels has one of its values.
	When map[string][]string `json:"when,omitempty" yaml:"when,omitempty"`
	// Cost names the cost that the limit is weighted by, in place of the request's Cost.
	Cost string `json:"cost,omitempty" yaml:"cost,omitempty"`
	// Lockout, such as "1h", is how long a key is denied once a Take finds it out of units.
	Lockout string `json:"lockout,omitempty" yaml:"lockout,omitempty"`
	// AlertAt lists percentages of a calendar, paced, total or fixed window limit, for WithAlerts.
	// Those of a shadow calendar or total may pass 100.
	AlertAt []int `json:"alert_at,omitempty" yaml:"alert_at,omitempty"`
	// Keep makes a calendar or paced limit keep each key's last closed period for Usages, until the
	// next one ends. It holds for the limits of this Name in every plan, so that a tenant's change of
	// plan loses no bill.
	Keep bool `json:"keep,omitempty" yaml:"keep,omitempty"`
	// Fair shares a global token bucket or in-flight limit between the tenants that want more than it has.
	Fair bool `json:"fair,omitempty" yaml:"fair,omitempty"`
	// Weights are the shares of a Fair limit by plan, from 1, the default, to 1,000. Tenants that are
	// not listed rank below the others, unless the default plan is named here.
	Weights map[string]int `json:"weights,omitempty" yaml:"weights,omitempty"`
	// Priority has one label, with 2 to 4 of its values, highest first. A Fair limit serves them in
	// that order, and other values rank with the last.
	Priority map[string][]string `json:"priority,omitempty" yaml:"priority,omitempty"`
}

// Tenant holds one tenant's settings.
type Tenant struct {
	// Plan defaults to the policy's DefaultPlan.
	Plan string `json:"plan,omitempty" yaml:"plan,omitempty"`
	// Zone is the IANA time zone of its calendar limits. The default is UTC.
	Zone string `json:"zone,omitempty" yaml:"zone,omitempty"`
	// BillingDay, from 1 to 31, starts its calendar months, or their last day if
	// they are shorter. 0 means 1.
	BillingDay int `json:"billing_day,omitempty" yaml:"billing_day,omitempty"`
	// Overrides replace the Limit of some of the plan's rules, by name.
	Overrides map[string]string `json:"overrides,omitempty" yaml:"overrides,omitempty"`
	// Start and End bound the flight, outside which its paced limits deny. Each is a date such as
	// "2027-03-01", with an optional time such as "12:00", in Zone unless an offset follows. An End
	// that is a bare date includes that day. "paced n/flight" needs both.
	Start string `json:"start,omitempty" yaml:"start,omitempty"`
	End   string `json:"end,omitempty" yaml:"end,omitempty"`
	// Hours, such as "mon-fri 09:00-17:00" or "22:00-02:00 weight=2", are when its paced limits grant,
	// by the wall clock of Zone. They spend in proportion to the weight. The default is all hours.
	Hours []string `json:"hours,omitempty" yaml:"hours,omitempty"`
}
