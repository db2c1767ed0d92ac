package replay

import (
	"fmt"
	"time"

	"github.com/weir/weir/internal/schedule"
)

// Result is what the limits would have done. Its JSON is the command's output, so
// fields may be added but not changed. Users' text in it is as safe.Text writes it.
type Result struct {
	Requests int64     `json:"requests"`
	Keys     int64     `json:"keys"`
	Skipped  int64     `json:"skipped"` // unreadable rows, which are not among Requests
	Late     int64     `json:"late"`    // requests later than Config.Reorder
	Limits   []Outcome `json:"limits"`
	From, To time.Time `json:"-"`
	names    names
}

// Key returns the key that Config.Record got by number. It is empty in a replay without keys.
func (r *Result) Key(number int) string {
	key, _ := r.names.name(number)
	return shown(key)
}

// Verdicts counts requests.
type Verdicts struct {
	Allowed int64 `json:"allowed"`
	Denied  int64 `json:"denied"`
}

// Offered returns how many there were.
func (v Verdicts) Offered() int64 { return v.Allowed + v.Denied }

func (v *Verdicts) add(more Verdicts) {
	v.Allowed, v.Denied = v.Allowed+more.Allowed, v.Denied+more.Denied
}

// Outcome is what one limit or policy would have done.
type Outcome struct {
	Limit string `json:"limit"`
	Verdicts
	// Peak is the most units granted to one key in any span of Period, to set beside N.
	// A policy has none of the three.
	Peak   *int64        `json:"peak,omitempty"`
	N      int64         `json:"-"`
	Period time.Duration `json:"-"`

	TooCostly  int64          `json:"too_costly"` // denials that no wait would have cured
	TableFull  int64          `json:"table_full"` // denials at a limiter's bound on keys
	DeniedKeys int64          `json:"denied_keys"`
	Queue      *Queue         `json:"queue,omitempty"`
	Policy     *PolicyOutcome `json:"policy,omitempty"`
	MostDenied []DeniedKey    `json:"most_denied"`
	Timeline   Timeline       `json:"-"`
}

// Queue describes the allowed requests that a leaky bucket made wait.
type Queue struct {
	Delayed   int64   `json:"delayed"`
	MeanDelay float64 `json:"mean_delay_seconds"`
	MaxDelay  float64 `json:"max_delay_seconds"`
}

// PolicyOutcome divides a policy's denials by cause.
type PolicyOutcome struct {
	UnknownTenant int64         `json:"unknown_tenant"`
	Limits        []PolicyLimit `json:"limits"`
	Budgets       []Budget      `json:"budgets,omitempty"`
	Fair          *Shares       `json:"fair,omitempty"`
	Spending      []Spending    `json:"-"`
}

// Budget sums one paced limit over the periods in which each of its tenants had a request.
type Budget struct {
	Plan    string  `json:"plan,omitempty"` // empty for a global limit
	Name    string  `json:"name"`
	Budget  float64 `json:"budget"`
	Spent   float64 `json:"spent"`
	Due     float64 `json:"due"` // by the log's end, on the even or scheduled line
	Percent float64 `json:"delivered_percent"`
	// Scheduled tells whether any of its tenants has a flight or hours.
	Scheduled bool `json:"-"`
}

// Spending is one period of one tenant's paced limit.
type Spending struct {
	Tenant, Name string
	Budget       int64
	Start, End   time.Time
	schedule     *schedule.Schedule // nil without a flight or hours
	until        time.Time          // the log's end
	points       []point            // for the steps that had a grant
}

type point struct {
	step int
	used int64
}

// PolicyLimit counts one limit's part in a plan that had traffic.
type PolicyLimit struct {
	Plan     string `json:"plan"`
	Name     string `json:"name"`
	Shadow   bool   `json:"shadow"`
	Requests int64  `json:"plan_requests"`
	Denied   int64  `json:"denied"` // or, for a shadow limit, would have been
	// Lockouts counts those that it started, and LockedOut those of its denials that came during one.
	Lockouts  int64 `json:"lockouts,omitempty"`
	LockedOut int64 `json:"locked_out,omitempty"`
}

// DeniedKey counts one key's requests.
type DeniedKey struct {
	Key      string `json:"key"`
	Subject  string `json:"subject,omitempty"`
	Requests int64  `json:"requests"`
	Denied   int64  `json:"denied"`
}

// Timeline is the verdicts in steps of equal length.
type Timeline struct {
	Start time.Time
	Step  time.Duration
	Steps []Verdicts
}

// Count writes n with a noun that agrees.
func Count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
