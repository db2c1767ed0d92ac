package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/engine/internal/adapt"
	"github.com/weir/weir/engine/internal/fair"
	"github.com/weir/weir/internal/spec"
)

const maxPriorities = 4

// Guard may deny a request that a global limit has room for: to keep that for other tenants, or
// because the limit has moved down. Its state passes from policy to policy while its limit stays the same.
type Guard struct {
	Bucket *fair.Bucket // set for a fair token bucket
	Slots  *fair.Slots  // set for a fair in-flight limit
	Cap    *adapt.Cap   // set for in-flight auto

	// Classes counts the priorities, twice over if tenants that are not listed rank below the others.
	Classes int
	// Label gives a request's priority. It is empty if there is only one.
	Label string

	priorities    []string // the label's values, highest first
	weights       map[string]int64
	ranksUnlisted bool
}

// Fair reports whether g shares its limit between tenants. g may be nil.
func (g *Guard) Fair() bool { return g != nil && (g.Bucket != nil || g.Slots != nil) }

// Auto reports whether g's limit moves, and so is this process's own. g may be nil.
func (g *Guard) Auto() bool { return g != nil && g.Cap != nil }

// Who returns the class and the weight of a request by a tenant with these terms.
func (g *Guard) Who(terms *Terms, extras *Extras) fair.Who {
	who := fair.Who{Weight: terms.Plan.weight(g)}
	if g.Label != "" {
		who.Class = slices.Index(g.priorities, extras.Label(g.Label))
	}
	if who.Class < 0 {
		who.Class = len(g.priorities) - 1
	}
	if g.ranksUnlisted {
		who.Class *= 2
		if terms.Origin == ByDefault {
			who.Class++
		}
	}
	return who
}

// share is a plan's weight in one Guard. A request finds it sooner here than by the plan's name.
type share struct {
	guard  *Guard
	weight int64
}

// addGuard notes the Guard of one of p's steps, which may be nil.
func (p *Plan) addGuard(g *Guard) {
	if g != nil {
		p.Guarded = true
		p.shares = append(p.shares, share{g, p.weight(g)})
	}
}

// weight returns p's weight in g, which may be another policy's.
func (p *Plan) weight(g *Guard) int64 {
	for _, s := range p.shares {
		if s.guard == g {
			return s.weight
		}
	}
	return max(g.weights[p.Name], 1)
}

var errNeedsFair = errors.New("it needs fair: true")

// newGuard checks the fields of e that make a Guard. It returns nil if it has none.
func (p *Policy) newGuard(path []string, e *Entry, c Column) (*Guard, error) {
	limit := &c.Meter.Limit
	auto, field := limit.Least() > 0, "fair"
	if auto {
		field = "limit"
	}
	switch {
	case !e.Fair && e.Weights != nil:
		return nil, &Mistake{At(path, "weights"), errNeedsFair}
	case !e.Fair && e.Priority != nil:
		return nil, &Mistake{At(path, "priority"), errNeedsFair}
	case !e.Fair && !auto:
		return nil, nil
	case c.Ledger.Group.Scope != Global && auto:
		return nil, &Mistake{At(path, field), errAutoNotGlobal}
	case c.Ledger.Group.Scope != Global:
		return nil, Mistaken(At(path, field), "only a global limit is shared between tenants: move it under global")
	case e.Per != "":
		return nil, Mistaken(At(path, "per"), "a fair or auto limit has one allowance: write a limit for each value, with when")
	case e.Lockout != "":
		return nil, Mistaken(At(path, "lockout"), "a fair or auto limit denies in its ordinary course, so it cannot have a lockout")
	case limit.Algorithm != spec.TokenBucket && !limit.Holds():
		return nil, Mistaken(At(path, field), "fair needs a token bucket or an in-flight limit, and this is a %s limit", limit.Algorithm)
	}
	g := &Guard{Classes: 1}
	if e.Fair {
		if err := p.rank(g, path, e); err != nil {
			return nil, err
		}
	}
	if least := fair.LeastBurst(g.Classes); !limit.Holds() && limit.N > 0 && limit.Burst < least {
		return nil, Mistaken(At(path, "limit"), "a fair bucket with %d classes of request needs a burst of at least %d, got %d: set burst=; each priority is a class, or two if the default plan is not in weights", g.Classes, least, limit.Burst)
	}
	g.start(e.Fair, c, p.earlier.Named(c.Ledger.name))
	return g, nil
}

var errAutoNotGlobal = errors.New("in-flight auto guards a whole process: move it under global")

// rank gives g the weights and the priorities of e.
func (p *Policy) rank(g *Guard, path []string, e *Entry) error {
	g.weights = map[string]int64{}
	for _, name := range slices.Sorted(maps.Keys(e.Weights)) {
		weight := e.Weights[name]
		if _, ok := p.source.Plans[name]; !ok {
			return &Mistake{At(path, "weights", name), undeclared("plan", name, p.source.Plans)}
		}
		if weight < 1 || weight > fair.MaxWeight {
			return Mistaken(At(path, "weights", name), "want a weight from 1 to %d, got %d", fair.MaxWeight, weight)
		}
		g.weights[strings.Clone(name)] = int64(weight)
	}
	if e.Priority != nil && len(e.Priority) != 1 {
		return Mistaken(At(path, "priority"), "want one label with its values, such as {class: [interactive, batch]}, got %d labels", len(e.Priority))
	}
	for label, values := range e.Priority {
		path := At(path, "priority", label)
		if !p.names.labels[label] {
			return &Mistake{path, undeclared("label", label, p.names.labels)}
		}
		if len(values) < 2 || len(values) > maxPriorities {
			return Mistaken(path, "want 2 to %d values, highest first, got %d: other values rank with the last", maxPriorities, len(values))
		}
		for i, value := range values {
			if slices.Contains(g.priorities, value) {
				return &Mistake{At(path, strconv.Itoa(i)), fmt.Errorf("the value %.60q is repeated", value)}
			}
			g.priorities = append(g.priorities, strings.Clone(value))
		}
		g.Label = strings.Clone(label)
		g.Classes = len(values)
	}
	g.ranksUnlisted = p.source.DefaultPlan != "" && g.weights[p.source.DefaultPlan] == 0
	if g.ranksUnlisted {
		g.Classes *= 2
	}
	return nil
}

// start gives g its state, which is that of the earlier policy's step if it can be. earlier may be nil.
func (g *Guard) start(shared bool, c Column, earlier *Step) {
	limit, start := &c.Meter.Limit, int64(adapt.Start)
	if earlier != nil && earlier.Guard != nil {
		old := earlier.Guard
		if earlier.Meter.Same(c.Meter) && old.Classes == g.Classes && old.Fair() == shared {
			g.Bucket, g.Slots, g.Cap = old.Bucket, old.Slots, old.Cap
			return
		}
		if old.Auto() {
			start = old.Cap.Limit()
		}
	}
	if limit.Least() > 0 {
		g.Cap = adapt.New(start, limit.Least(), limit.N)
	}
	switch {
	case shared && limit.Holds() && earlier != nil && earlier.Guard.Fair() && earlier.Holds:
		g.Slots = earlier.Guard.Slots // its tenants still hold their slots
	case shared && limit.Holds():
		g.Slots = fair.NewSlots()
	case shared:
		g.Bucket = fair.NewBucket(limit.N, limit.Period, limit.Burst, g.Classes)
	}
}
