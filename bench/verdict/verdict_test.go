// Package verdict_test compares weir's token bucket with x/time/rate's on real
// traces, with a bucket in exact fractions as the referee.
package verdict_test

import (
	"math/big"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/weir/weir"
)

type manualClock struct{ now time.Time }

func (c *manualClock) Now() time.Time { return c.now }

// referee is one key's token bucket, in exact fractions.
type referee struct {
	balance *big.Rat
	at      time.Time
}

// spare refills the bucket, and returns what paying for r would leave in it.
func (b *referee) spare(limit weir.Limit, r request) *big.Rat {
	refill := big.NewRat(int64(r.at.Sub(b.at)), int64(limit.Period()))
	b.balance.Add(b.balance, refill.Mul(refill, big.NewRat(limit.N(), 1)))
	if burst := big.NewRat(limit.Burst(), 1); b.balance.Cmp(burst) > 0 {
		b.balance = burst
	}
	b.at = r.at
	return new(big.Rat).Sub(b.balance, big.NewRat(r.cost, 1))
}

// tally counts requests. At an edge, the exact balance equals the cost.
type tally struct{ allowed, edges, differAtEdge, differElsewhere int }

// compare replays requests through weir and through x/time/rate, whose rate is
// multiplied by skew. It requires weir to match the referee on every request.
func compare(t *testing.T, requests []request, limit weir.Limit, skew float64) tally {
	t.Helper()
	clock := &manualClock{requests[0].at}
	ours, err := weir.New[string](limit, weir.WithClock(clock))
	require.NoError(t, err)
	perSecond := rate.Limit(skew * float64(limit.N()) / limit.Period().Seconds())
	peers, referees := map[string]*rate.Limiter{}, map[string]*referee{}

	var n tally
	for i, r := range requests {
		if peers[r.key] == nil {
			peers[r.key] = rate.NewLimiter(perSecond, int(limit.Burst()))
			referees[r.key] = &referee{big.NewRat(limit.Burst(), 1), r.at}
		}
		peer, exact := peers[r.key], referees[r.key]
		clock.now = r.at
		spare, allowed := exact.spare(limit, r), ours.AllowN(r.key, r.cost)
		require.Equal(t, spare.Sign() >= 0, allowed, "request %d would leave %v units", i, spare)
		if allowed {
			exact.balance = spare
			n.allowed++
		}
		if spare.Sign() == 0 {
			n.edges++
		}
		if peer.AllowN(r.at, int(r.cost)) == allowed {
			continue
		}
		if spare.Sign() == 0 {
			n.differAtEdge++
		} else {
			n.differElsewhere++
		}
		// Put the peer back in step, or one difference would cause others.
		if allowed {
			peer.ReserveN(r.at, int(r.cost))
		} else {
			peer.ReserveN(r.at, -int(r.cost))
		}
	}
	return n
}

func TestTokenBucketGivesTheVerdictsOfXTimeRate(t *testing.T) {
	perClient := []weir.Limit{
		weir.TokenBucket(5, time.Minute, 3),
		weir.TokenBucket(1, time.Second, 1),
		weir.TokenBucket(1, 3*time.Second, 2),
		weir.TokenBucket(1, 49*time.Second, 2),
		weir.TokenBucket(7, time.Minute, 5),
		weir.TokenBucket(100, time.Hour, 10),
	}
	for _, trace := range []struct {
		name   string
		read   func(*testing.T) []request
		limits []weir.Limit
	}{
		{"nasa", nasa, perClient},
		{"apache", apache, perClient},
		{"azure", azure, []weir.Limit{
			weir.TokenBucket(300_000, time.Minute, 300_000),
			weir.TokenBucket(1000, time.Second, 5000),
			weir.TokenBucket(10_000, 3*time.Second, 20_000),
		}},
	} {
		t.Run(trace.name, func(t *testing.T) {
			requests := trace.read(t)
			for _, limit := range trace.limits {
				n := compare(t, requests, limit, 1)
				t.Logf("%v: %d of %d allowed; x/time/rate differs at %d of %d exact edges",
					limit, n.allowed, len(requests), n.differAtEdge, n.edges)
				assert.Zero(t, n.differElsewhere, "%v: differences that rounding does not explain", limit)
				assert.Positive(t, n.allowed, "%v grants nothing", limit)
				assert.Less(t, n.allowed, len(requests), "%v denies nothing", limit)
			}
		})
	}
}

func TestComparisonTellsRoundingFromAWrongRate(t *testing.T) {
	requests, limit := nasa(t), weir.TokenBucket(5, time.Minute, 3)

	rounded := compare(t, requests, limit, 1-1e-9)
	assert.Equal(t, 8687, rounded.allowed)
	assert.Positive(t, rounded.differAtEdge)
	assert.Zero(t, rounded.differElsewhere)

	assert.Positive(t, compare(t, requests, limit, 0.9).differElsewhere)
	assert.Positive(t, compare(t, requests, limit, 1.1).differElsewhere)
}
