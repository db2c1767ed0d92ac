package weirredis_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/weir/weir/engine"
)

// tally is a fleet's own bookkeeping. It knows only what callers were told.
type tally struct {
	t        *testing.T
	replicas int64 // changes only while there is no traffic

	mu           sync.Mutex
	used         map[account]int64
	held         map[string]int // slots that the server granted, by tenant
	shares       map[holding]*allowance
	sharesUsedUp int
}

type account struct{ tenant, limit string }

func accountOf(tenant, limit string) account {
	if limit == "global" {
		tenant = ""
	}
	return account{tenant, limit}
}

// holding is one replica's view of one tenant's tight limit.
type holding struct {
	member *member
	tenant string
}

type allowance struct {
	left    int64 // by the server's last answer
	granted int64 // by the fallback since then
}

// add counts units under each limit that r's route names.
func (y *tally) add(r engine.Request, units int64) {
	y.mu.Lock()
	defer y.mu.Unlock()
	for limit := range strings.SplitSeq(r.Route[1:], "/") {
		if limit != "slot" && units > 0 {
			y.used[accountOf(r.Tenant, limit)] += units
		}
	}
}

// checkShare requires that m's fallback grants at most its share of what it last knew to be left.
func (y *tally) checkShare(m *member, r engine.Request, res engine.Result) {
	y.mu.Lock()
	defer y.mu.Unlock()
	key := holding{m, r.Tenant}
	if y.shares[key] == nil {
		y.shares[key] = &allowance{left: tightQuota}
	}
	a := y.shares[key]
	switch {
	case res.StoreErr == nil:
		*a = allowance{left: res.Remaining}
	case res.Allowed:
		a.granted += r.Cost
		assert.LessOrEqual(y.t, a.granted, max(a.left/y.replicas, 1), "tenant %s had %d left, for %d replicas", r.Tenant, a.left, y.replicas)
	case res.Reason() == engine.Limited:
		y.sharesUsedUp++
	}
}

func (y *tally) holdSlot(tenant string) (release func()) {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.held[tenant]++
	assert.LessOrEqual(y.t, y.held[tenant], fleetSlots, "slots that tenant %s holds", tenant)
	return func() {
		y.mu.Lock()
		defer y.mu.Unlock()
		y.held[tenant]--
	}
}
