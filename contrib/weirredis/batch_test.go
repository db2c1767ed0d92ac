package weirredis_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
)

// trips is a hook that counts the round trips that carry scripts.
type trips struct{ atomic.Int32 }

func (*trips) DialHook(next redis.DialHook) redis.DialHook { return next }

func (n *trips) note(cmd redis.Cmder) {
	if cmd.Name() == "evalsha" || cmd.Name() == "eval" {
		n.Add(1)
	}
}

func (n *trips) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		n.note(cmd)
		return next(ctx, cmd)
	}
}

func (n *trips) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		n.note(cmds[0])
		return next(ctx, cmds)
	}
}

// everyThirdSpent returns requests of as many tenants, and whether each has room.
func everyThirdSpent(e replica, size int) (rs []engine.Request, ok []bool) {
	for i := range size {
		r := engine.Request{Tenant: fmt.Sprint(i)}
		if rs, ok = append(rs, r), append(ok, i%3 != 0); !ok[i] {
			require.True(e.t, e.take(r).Allowed)
		}
	}
	return rs, ok
}

func TestPeekBatchIsOneRoundTripToEachServer(t *testing.T) {
	t.Parallel()
	cluster, _ := threeNodes(t)
	for name, c := range map[string]struct {
		client      redis.UniversalClient
		size, trips int
	}{
		"one server":                 {oneServer(t), 100, 1},
		"cluster":                    {cluster, 100, 3},
		"too large for one pipeline": {oneServer(t), 200, 2},
	} {
		t.Run(name, func(t *testing.T) {
			var count trips
			c.client.AddHook(&count)
			e := newReplica(t, withGlobal(plan(t, "name: n, limit: sliding-log 1/h"), "1000/h"), withStore(t, c.client))
			rs, want := everyThirdSpent(e, c.size)
			require.NoError(t, c.client.ScriptFlush(t.Context()).Err())
			for range 2 { // the first loads the scripts
				count.Store(0)
				got := make([]bool, len(rs))
				require.NoError(t, e.PeekBatch(t.Context(), rs, got))
				assert.Equal(t, want, got)
			}
			assert.EqualValues(t, c.trips, count.Load())
		})
	}
}

func TestPeekBatchFallsBackOnlyInAnOutage(t *testing.T) {
	t.Parallel()
	s := newStalled(t, plan(t, tenAnHour), true, weirredis.WithTimeout(time.Second), weirredis.WithFailOpen())
	rs, ok := []engine.Request{acme, {Tenant: "other"}}, make([]bool, 2)
	s.proxy.set(hold)
	require.ErrorIs(t, s.PeekBatch(hurried{t.Context()}, rs, ok), context.DeadlineExceeded)
	assert.Equal(t, []bool{false, false}, ok)

	eventually(t, "silence reaches the fallback", func() bool { return s.PeekBatch(t.Context(), rs, ok) != nil && ok[0] && ok[1] })
	s.proxy.set(drop)
	eventually(t, "calls stop waiting", func() bool {
		return strings.Contains(fmt.Sprint(s.PeekBatch(t.Context(), rs, ok)), "not asking")
	})
	assert.Equal(t, []bool{true, true}, ok)
}
