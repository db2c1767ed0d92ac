package replay

import (
	"cmp"
	"slices"
	"strings"

	"github.com/weir/weir/cmd/weir/internal/safe"
)

const maxListed = 5 // most-denied keys of each trial

// judge is a limit or a policy.
type judge interface {
	allows(req *request) bool
	// describe fills in what is particular to it.
	describe(o *Outcome)
}

// trial counts what one judge does to the traffic.
type trial struct {
	judge    judge
	keys     *names
	byKey    []Verdicts
	timeline timeline
}

func newTrials(cfg *Config, now *clock, k *names) (trials []*trial, err error) {
	for _, limit := range cfg.Limits {
		j, err := newLimitJudge(limit, now)
		if err != nil {
			return nil, err
		}
		trials = append(trials, &trial{judge: j, keys: k})
	}
	if cfg.Policy != nil {
		j, err := newPolicyJudge(cfg, now, k)
		if err != nil {
			return nil, err
		}
		trials = append(trials, &trial{judge: j, keys: k})
	}
	return trials, nil
}

// entry returns list[i], growing the list to hold it.
func entry[T any](list *[]T, i int) *T {
	if i >= len(*list) {
		*list = append(*list, make([]T, i+1-len(*list))...)
	}
	return &(*list)[i]
}

func (t *trial) try(req *request) {
	v := Verdicts{Denied: 1}
	if t.judge.allows(req) {
		v = Verdicts{Allowed: 1}
	}
	entry(&t.byKey, int(req.key)).add(v)
	t.timeline.at(req.time).add(v)
}

func (t *trial) outcome() Outcome {
	out := Outcome{MostDenied: []DeniedKey{}, Timeline: t.timeline.finish()}
	t.judge.describe(&out)
	var denied []int
	for id, v := range t.byKey {
		out.add(v)
		if v.Denied > 0 {
			denied = append(denied, id)
		}
	}
	out.DeniedKeys = int64(len(denied))
	slices.SortFunc(denied, func(a, b int) int {
		keyA, subjectA := t.keys.name(a)
		keyB, subjectB := t.keys.name(b)
		return cmp.Or(cmp.Compare(t.byKey[b].Denied, t.byKey[a].Denied), strings.Compare(keyA, keyB), strings.Compare(subjectA, subjectB))
	})
	for _, id := range denied[:min(len(denied), maxListed)] {
		key, subject := t.keys.name(id)
		if v := t.byKey[id]; key+subject != "" { // or it is the one key of a replay without keys
			out.MostDenied = append(out.MostDenied, DeniedKey{shown(key), shown(subject), v.Offered(), v.Denied})
		}
	}
	return out
}

func shown(s string) string {
	if s == "" {
		return ""
	}
	return safe.Text(s)
}
