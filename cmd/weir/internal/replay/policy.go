package replay

import (
	"context"

	"github.com/weir/weir"
	"github.com/weir/weir/cmd/weir/internal/safe"
	"github.com/weir/weir/engine"
)

// policyJudge is an Engine.
type policyJudge struct {
	engine    *engine.Engine
	name      string
	keys      *names
	tooCostly int64
}

func newPolicyJudge(p *engine.Policy, name string, c weir.Clock, k *names) (*policyJudge, error) {
	e, err := engine.New(p, engine.WithClock(c))
	return &policyJudge{engine: e, name: name, keys: k}, err
}

func (j *policyJudge) allows(req *request) bool {
	r := engine.Request{Route: req.route, Cost: req.cost}
	r.Tenant, r.Subject = j.keys.name(req.key)
	// Neither call can fail: input refuses what the engine would, and there is no store.
	res, _ := j.engine.Take(context.Background(), r)
	_ = j.engine.Finish(context.Background(), &res) // a log does not say when a request ended
	if res.RetryAfter == weir.Never && res.Quota > 0 && req.cost > res.Quota {
		j.tooCostly++
	}
	return res.Allowed
}

func (j *policyJudge) describe(o *Outcome) {
	stats := j.engine.Stats()
	o.Limit, o.TooCostly = "policy "+safe.Text(j.name), j.tooCostly
	o.Policy = &PolicyOutcome{UnknownTenant: stats.UnknownTenant, Limits: []PolicyLimit{}}
	for _, plan := range stats.Plans {
		for _, l := range plan.Limits {
			if requests := plan.Allowed + plan.Denied; requests > 0 {
				o.Policy.Limits = append(o.Policy.Limits, PolicyLimit{safe.Text(plan.Name), safe.Text(l.Name), l.Shadow, requests, l.Denied + l.ShadowDenied})
			}
		}
	}
}
