package weirredis_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

// One tenant is charged on time. Another is charged half of the same costs afterwards, in any order.
func TestLateChargesCountAsTimelyOnesDo(t *testing.T) {
	t.Parallel()
	b, random := newBare(t), rand.New(rand.NewPCG(1, 2))
	small := hourly("sliding-log", 500)
	small.ID = "small"
	checks := []engine.Check{small}
	for _, algorithm := range countingAlgorithms[1:] {
		checks = append(checks, hourly(algorithm, 10_000))
	}
	as := func(tenant string, call *engine.Call) *engine.Call {
		call.Tenant = tenant
		b.do(call)
		return call
	}
	var timely, late []*engine.Call
	for range 700 {
		b.now = b.now.Add(time.Duration(random.IntN(5)) * 4 * time.Second)
		op, cost := []engine.Op{engine.OpCharge, engine.OpSettle}[random.IntN(2)], 1+random.Int64N(4)
		first, second := as("timely", b.call(op, cost, checks...)), b.call(op, cost, checks...)
		if random.IntN(2) == 0 {
			as("late", second)
		} else {
			timely, late = append(timely, first), append(late, second)
		}
	}
	for _, i := range random.Perm(len(late)) {
		for j := range checks {
			late[i].Checks[j].At = late[i].Now
		}
		late[i].Now = b.now
		as("late", late[i])
	}
	compare := func() {
		want, got := as("timely", b.call(engine.OpPeek, 0, checks...)), as("late", b.call(engine.OpPeek, 0, checks...))
		for j, c := range want.Checks {
			require.Equal(t, c.Used, got.Checks[j].Used, c.ID)
			require.Equal(t, c.ResetAfter, got.Checks[j].ResetAfter, c.ID)
		}
	}
	compare()
	for i := 0; i < len(late); i += 3 {
		as("timely", b.call(engine.OpSettle, -1, timely[i].Checks...))
		as("late", b.call(engine.OpSettle, -1, late[i].Checks...))
	}
	for range 70 {
		compare()
		b.now = b.now.Add(time.Minute)
	}
}

func TestLateChargeHasDrainedFromABucket(t *testing.T) {
	t.Parallel()
	b, c := newBare(t), hourly("token-bucket", 60) // a unit drains each minute
	start := b.now
	for name, k := range map[string]struct {
		own, ownAt, cost, at int64 // the times are in minutes, and now is 10
		used, refunded       int64
	}{
		"idle":                        {0, 0, 25, 0, 15, 0},
		"all drained":                 {0, 0, 7, 0, 0, 0},
		"in the future":               {0, 0, 7, 30, 7, 0},
		"behind the key's own debt":   {30, 0, 5, 2, 25, 20},
		"after the key's own debt":    {4, 0, 20, 0, 14, 0},
		"before the key's own debt":   {30, 10, 12, 0, 32, 30},
		"drained before the own debt": {30, 10, 5, 0, 30, 30},
	} {
		b.tenant, b.now = name, start.Add(time.Duration(k.ownAt)*time.Minute)
		b.do(b.call(engine.OpTake, k.own, c))
		b.now = start.Add(10 * time.Minute)
		call := b.call(engine.OpCharge, k.cost, c)
		call.Checks[0].At = start.Add(time.Duration(k.at) * time.Minute)
		charged := b.do(call)
		assert.Equal(t, k.used, b.used(c), name)
		b.do(b.call(engine.OpSettle, -k.cost, charged))
		assert.Equal(t, k.refunded, b.used(c), name)
	}
}
