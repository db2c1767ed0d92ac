package weirredis_test

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

const logPages = "weir:2:{tacme}:n:sliding-log/3600000000000:t:#pages"

// The conformance suite's logs are too short to have pages.
func TestLongLogAgrees(t *testing.T) {
	t.Parallel()
	ctx, c, clock := t.Context(), oneServer(t), newClock()
	p := plan(t, "name: n, weighted: true, limit: sliding-log 1200/h")
	h := &history{t: t, here: newReplica(t, p, engine.WithClock(clock)), there: newReplica(t, p, engine.WithClock(clock), withStore(t, c))}
	r := rand.New(rand.NewPCG(3, 4))
	var open []grant
	var mostPages int64
	for step := range 4000 {
		clock.pass(time.Duration(r.IntN(8)) * time.Second)
		switch roll := r.IntN(1000); {
		case step%1000 == 900:
			// Refunds thin the pages out.
			for _, g := range open {
				if r.IntN(10) > 0 {
					require.NoError(t, h.here.Cancel(ctx, &g.here))
					require.NoError(t, h.there.Cancel(ctx, &g.there))
				}
			}
			open = nil
			assert.LessOrEqual(t, c.ZCard(ctx, logPages).Val(), 1+2*(1200-h.there.left()[0])/128)
		case roll < 2:
			units := r.Int64N(300)
			require.NoError(t, h.here.Credit(ctx, acme, "n", units))
			require.NoError(t, h.there.Credit(ctx, acme, "n", units))
		case roll < 4:
			clock.pass(time.Duration(r.IntN(20)) * time.Minute)
		case roll < 100 && len(open) > 0:
			i, actual := r.IntN(len(open)), pick[int64](r, 0, 0, 0, 1, 1, 1, 9, 40)
			require.NoError(t, h.here.Settle(ctx, &open[i].here, actual))
			require.NoError(t, h.there.Settle(ctx, &open[i].there, actual))
			open = slices.Delete(open, i, i+1)
		default:
			req := costing(1 + r.Int64N(2))
			g := grant{req, h.here.take(req), h.there.take(req)}
			h.agree(g.here, g.there)
			open = append(open, g)
		}
		if step%8 == 0 {
			large := costing(1 + r.Int64N(1200))
			want, _ := h.here.Peek(ctx, large)
			got, _ := h.there.Peek(ctx, large)
			h.agree(want, got)
			mostPages = max(mostPages, c.ZCard(ctx, logPages).Val())
		}
	}
	assert.Greater(t, mostPages, int64(3))

	require.NoError(t, h.there.Credit(ctx, acme, "n", 1200))
	assert.Empty(t, usageKeys(t, c))
}

// commandsIn returns how many commands the server runs during do.
func commandsIn(t *testing.T, c *redis.Client, do func()) int {
	count := func() int {
		n, err := strconv.Atoi(regexp.MustCompile(`total_commands_processed:(\d+)`).FindStringSubmatch(c.Info(t.Context(), "stats").Val())[1])
		require.NoError(t, err)
		return n
	}
	before := count()
	do()
	return count() - before
}

func TestLogsWorkDoesNotGrowWithTheCost(t *testing.T) {
	ctx, c := t.Context(), oneServer(t)
	e := newReplica(t, plan(t, "name: n, weighted: true, limit: sliding-log 100000/h"), withStore(t, c), engine.WithClock(newClock()))
	const former = "weir:1:{tacme}:n:sliding-log/3600000000000:t"
	write(t, c, []storedKey{{Name: former, List: slices.Repeat([]string{"1800000000000000"}, 20_000)}})

	var res engine.Result
	assert.Less(t, commandsIn(t, c, func() { res = e.take(costing(80_000)) }), 60)
	assert.True(t, res.Allowed)
	assert.EqualValues(t, 32, c.StrLen(ctx, "weir:2:{tacme}:n:sliding-log/3600000000000:t").Val())
	assert.Less(t, commandsIn(t, c, func() { assert.False(t, e.take(costing(90_000)).Allowed) }), 60)
	assert.Less(t, commandsIn(t, c, func() { require.NoError(t, e.Settle(ctx, &res, 1)) }), 60)
	assert.Less(t, commandsIn(t, c, func() { require.NoError(t, e.Credit(ctx, acme, "n", 19_991)) }), 60)
	assert.Equal(t, []int64{99_990}, e.left())
}
