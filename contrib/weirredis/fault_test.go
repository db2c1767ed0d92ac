package weirredis_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

func TestOldRefundsDoNotEraseNewerCharges(t *testing.T) {
	clock := newClock()
	e := newReplica(t, plan(t, "name: n, weighted: true, limit: 10000/m"), engine.WithClock(clock), withStore(t, oneServer(t)))
	var old []engine.Result
	for range 5 {
		old = append(old, e.take(costing(10_000)))
		clock.pass(time.Minute)
	}
	passed := e.granted(costing(10_000), 1)
	for i := range old {
		require.True(t, old[i].Allowed)
		require.NoError(t, e.Settle(t.Context(), &old[i], 0))
		passed += e.granted(costing(10_000), 1)
	}
	assert.Equal(t, 1, passed)
}

// A grant of 60 empties the bucket, and is refunded 20 s later, when the bucket is empty again.
func TestRefundIsWhatTheFasterRateLeftUndrained(t *testing.T) {
	c := oneServer(t)
	for name, test := range map[string]struct {
		then, now string
		refund    int64
	}{
		"same":           {"60/m", "60/m", 40},
		"raised":         {"60/m", "120/m", 20},
		"lowered":        {"120/m", "60/m", 20},
		"another period": {"60/30s", "60/h", 20},
		"drained":        {"600/m", "1/m", 0},
	} {
		policy := func(rate string) *engine.Policy {
			return plan(t, "name: "+name+", weighted: true, limit: "+rate+" burst=60")
		}
		clock := newClock()
		e := newReplica(t, policy(test.then), engine.WithClock(clock), withStore(t, c))
		grant := e.take(costing(60))
		clock.pass(20 * time.Second)
		require.NoError(t, e.Reload(policy(test.now)))
		require.True(t, e.take(costing(e.left()[0])).Allowed, name)
		require.NoError(t, e.Settle(t.Context(), &grant, 0))
		assert.Equal(t, []int64{test.refund}, e.left(), name)
	}
}
