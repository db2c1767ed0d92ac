package replay

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/cmd/weir/internal/safe"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/spec"
)

const maxShares = 1000 // tenants that a Result names

// Shares sets a policy beside the same one without fair.
type Shares struct {
	Tenants      []Share `json:"tenants"` // the largest difference first
	OtherTenants int64   `json:"other_tenants"`
	Others       Share   `json:"others"`
	// Gained and Lost count the tenants that fair allowed more requests, and fewer.
	Gained int64 `json:"gained"`
	Lost   int64 `json:"lost"`
}

// Share counts the requests of one tenant, or of several.
type Share struct {
	Tenant   string `json:"tenant,omitempty"`
	Requests int64  `json:"requests"`
	With     int64  `json:"allowed_with_fair"`
	Without  int64  `json:"allowed_without_fair"`
}

func (s *Share) add(more Share) {
	s.Requests += more.Requests
	s.With += more.With
	s.Without += more.Without
}

func (s *Share) difference() int64 { return max(s.With-s.Without, s.Without-s.With) }

// First returns s with all but its first n tenants counted among the others.
func (s Shares) First(n int) Shares {
	n = min(n, len(s.Tenants))
	for _, share := range s.Tenants[n:] {
		s.Others.add(share)
		s.OtherTenants++
	}
	s.Tenants = s.Tenants[:n]
	return s
}

// comparison runs the requests through a second engine, whose policy has no fair.
type comparison struct {
	without *engine.Engine
	byKey   []Share
}

func isFairBucket(r engine.Rule) bool {
	limit, _ := spec.Parse(r.Limit, spec.InPolicy) // the policy is valid
	return r.Fair && limit.Algorithm == spec.TokenBucket
}

// newComparison returns nil if p has no fair bucket.
func newComparison(p *engine.Policy, c weir.Clock) (*comparison, error) {
	if !slices.ContainsFunc(p.Global, isFairBucket) {
		return nil, nil
	}
	plain := *p
	plain.Global = slices.Clone(p.Global)
	for i := range plain.Global {
		r := &plain.Global[i]
		r.Fair = false
		r.Weights = nil
		r.Priority = nil
	}
	e, err := engine.New(&plain, engine.WithClock(c), engine.WithErrorHandler(func(error) {})) // the first engine has warned
	return &comparison{without: e}, err
}

// note judges a request that the fair policy has allowed, or not.
func (c *comparison) note(key int32, r engine.Request, allowed bool) {
	s := entry(&c.byKey, int(key))
	s.Requests++
	if allowed {
		s.With++
	}
	if takeAndFinish(c.without, r).Allowed {
		s.Without++
	}
}

// describe sums each tenant's subjects.
func (c *comparison) describe(keys names) *Shares {
	byTenant := map[string]Share{}
	for id, share := range c.byKey {
		tenant, _ := keys.name(id)
		sum := byTenant[tenant]
		sum.Tenant = tenant
		sum.add(share)
		byTenant[tenant] = sum
	}
	all := Shares{Tenants: slices.SortedFunc(maps.Values(byTenant), func(a, b Share) int {
		return cmp.Or(cmp.Compare(b.difference(), a.difference()), cmp.Compare(b.Requests, a.Requests), strings.Compare(a.Tenant, b.Tenant))
	})}
	for i, s := range all.Tenants {
		all.Tenants[i].Tenant = safe.Text(s.Tenant)
		if s.With > s.Without {
			all.Gained++
		} else if s.With < s.Without {
			all.Lost++
		}
	}
	first := all.First(maxShares)
	return &first
}
