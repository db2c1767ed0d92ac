package engine

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/weir/weir/internal/calendar"
	"github.com/weir/weir/internal/ratio"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/ring"
)

// The algorithms that only the engine has. A calendar's Option is its unit.
const (
	calendarLimit spec.Algorithm = "calendar"
	inFlightLimit spec.Algorithm = "in-flight"
)

// parseAllowance reads the text of a Rule's Limit.
func parseAllowance(text string) (spec.Spec, error) {
	fields, err := spec.Fields(text)
	if err != nil {
		return spec.Spec{}, err
	}
	if len(fields) == 0 {
		return spec.Spec{}, errors.New(`a limit is required, such as "100/s"`)
	}
	s := spec.Spec{Algorithm: spec.Algorithm(fields[0])}
	count := strings.Join(fields[1:], " ")
	switch s.Algorithm {
	case spec.WarmUp:
		return s, fmt.Errorf("limit %q: a policy cannot use warm-up", text)
	case calendarLimit:
		var name string
		count, name, _ = strings.Cut(count, "/")
		for unit := calendar.Day; unit <= calendar.Month; unit++ {
			if name == unit.String() {
				s.Option = int64(unit)
			}
		}
		if s.Option == 0 {
			return s, fmt.Errorf("limit %q: want calendar n/day, n/week or n/month", text)
		}
	case inFlightLimit:
	default:
		return spec.Parse(text)
	}
	if s.N, err = spec.ParseCount("n", count); err != nil {
		return s, fmt.Errorf("limit %q: %w", text, err)
	}
	return s, nil
}

// formatAllowance is the inverse of parseAllowance.
func formatAllowance(s spec.Spec) string {
	switch s.Algorithm {
	case calendarLimit:
		return fmt.Sprintf("%s %d/%s", s.Algorithm, s.N, calendar.Unit(s.Option))
	case inFlightLimit:
		return fmt.Sprintf("%s %d", s.Algorithm, s.N)
	}
	return s.String()
}

// cycle is where a tenant's calendar periods start.
type cycle struct {
	zone       string
	billingDay int
}

func defaultCycle() cycle { return cycle{"UTC", 1} }

// allowance is all that a meter is built from.
type allowance struct {
	spec.Spec
	cycle cycle // zero unless it is a calendar
}

func newAllowance(s spec.Spec, c cycle) allowance {
	switch {
	case s.Algorithm != calendarLimit:
		c = cycle{}
	case calendar.Unit(s.Option) != calendar.Month:
		c.billingDay = 1
	}
	return allowance{s, c}
}

// meter is an allowance's arithmetic. It is the rule that the tables hold.
type meter struct {
	state.Rule
	allowance allowance
	calendar  *calendar.Calendar
	window    time.Duration // except for a calendar, whose periods vary
}

// newMeter builds a meter that enforces one replica's share of a.
func newMeter(a allowance, cal *calendar.Calendar, replicas int64, origin time.Time) (m *meter, err error) {
	m = &meter{allowance: a, calendar: cal, window: a.Period}
	if a.Books() && a.N > 0 {
		m.window = time.Duration(min(ratio.Ceil(uint64(a.Option), uint64(a.Period), uint64(a.N)), math.MaxInt64))
	}
	switch own := share(a.Spec, replicas); a.Algorithm {
	case calendarLimit:
		m.Rule, err = ring.Periodic(own.N, cal)
	case inFlightLimit:
		m.Rule, err = ring.Periodic(own.N, forever{})
	default:
		m.Rule, err = own.Rule(origin)
		return m, err
	}
	if err != nil {
		return nil, fmt.Errorf("limit %q: %w", formatAllowance(a.Spec), err)
	}
	return m, nil
}

// share divides a limit among replicas, leaving each room for at least one unit.
func share(s spec.Spec, replicas int64) spec.Spec {
	divide := func(n int64) int64 { return max(n/replicas, min(n, 1)) }
	if !s.Books() {
		s.N = divide(s.N)
		return s
	}
	s.Option = divide(s.Option)
	// A longer period divides the rate exactly.
	if longer := ratio.Mul(uint64(s.Period), uint64(replicas)); longer <= uint64(10*state.Year) {
		s.Period = time.Duration(longer)
	} else {
		s.N = divide(s.N)
	}
	return s
}

func (m *meter) quota() int64   { return m.allowance.Largest() }
func (m *meter) inFlight() bool { return m.allowance.Algorithm == inFlightLimit }

// windowAt returns the time that the quota is for.
func (m *meter) windowAt(now int64) time.Duration {
	if m.calendar == nil {
		return m.window
	}
	i := m.calendar.Index(now)
	return time.Duration(m.calendar.Start(i+1) - m.calendar.Start(i))
}

// forever is one window that never ends. A count of requests in flight is a fixed
// window over it, to which Finish makes a refund.
type forever struct{}

func (forever) Index(int64) uint64 { return 2 }
func (forever) Start(uint64) int64 { return state.Never }
func (forever) Count() uint64      { return 4 }
