package checks_test

import (
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/weir/weir"
)

// The ways in which weir may differ from x/time/rate, as docs/migrating.md words them.
const (
	dueNow    = "A turn that is due at this very instant is not given back."
	notNewest = "A turn with others booked behind it is not given back."
)

// A rate and a step of time at which floating point is exact, so that answers can be compared exactly.
const (
	pairRate, pairBurst = 8, 5
	pairStep            = time.Second / 16
)

// pair sends the same calls to both limiters.
type pair struct {
	t      *testing.T
	now    time.Time
	ours   *weir.Single
	theirs *rate.Limiter
	turns  []*turn // granted, and not given back by weir
}

type turn struct {
	ours      weir.Decision
	theirs    *rate.Reservation
	cost      int
	due       time.Time
	cancelled bool
}

func (p *pair) Now() time.Time { return p.now }

func newPair(t *testing.T) *pair {
	p := &pair{t: t, now: time.Unix(1e9, 0), theirs: rate.NewLimiter(pairRate, pairBurst)}
	ours, err := weir.NewSingle(weir.PerSecond(pairRate, pairBurst), weir.WithClock(p))
	require.NoError(t, err)
	p.ours = ours
	return p
}

// tokens returns what each has, which is negative while turns are booked.
func (p *pair) tokens() (ours, theirs float64) {
	return pairBurst - p.ours.Peek(0).ResetAfter.Seconds()*pairRate, p.theirs.TokensAt(p.now)
}

// call makes one random call. If the limiters agreed before it and do not now, it returns why.
func (p *pair) call(random *rand.Rand, compare bool) (difference string) {
	p.now = p.now.Add(time.Duration(random.IntN(3)) * pairStep)
	n := 1 + random.IntN(pairBurst+1)
	switch random.IntN(3) {
	case 0:
		ours, theirs := p.ours.AllowN(int64(n)), p.theirs.AllowN(p.now, n)
		require.True(p.t, !compare || ours == theirs, "AllowN")
		if ours {
			p.turns = append(p.turns, &turn{cost: n, due: p.now, cancelled: true})
		}
	case 1:
		d, r := p.ours.Reserve(int64(n), weir.Never), p.theirs.ReserveN(p.now, n)
		require.Equal(p.t, r.OK(), d.Allowed)
		if d.Allowed {
			require.True(p.t, !compare || d.Delay == r.DelayFrom(p.now), "Delay")
			p.turns = append(p.turns, &turn{ours: d, theirs: r, cost: n, due: p.now.Add(d.Delay)})
		}
	case 2:
		if len(p.turns) > 0 {
			difference = p.cancel(max(len(p.turns)-1-random.IntN(3), 0))
		}
	}
	if ours, theirs := p.tokens(); !compare || ours == theirs {
		return ""
	}
	require.NotEmpty(p.t, difference, "the limiters differ in a way that is not known")
	return difference
}

// cancel cancels a turn once, and returns the difference that this may make.
func (p *pair) cancel(i int) string {
	c := p.turns[i]
	if c.cancelled {
		return ""
	}
	c.cancelled = true
	before, _ := p.tokens()
	p.ours.Cancel(&c.ours)
	c.theirs.CancelAt(p.now)
	after, _ := p.tokens()
	if c.due.After(p.now) && i == len(p.turns)-1 {
		require.Equal(p.t, c.cost, int(after-before))
		p.turns = p.turns[:i]
		return ""
	}
	require.Zero(p.t, after-before)
	switch {
	case c.due.After(p.now):
		return notNewest
	case c.due.Equal(p.now):
		return dueNow
	}
	return ""
}

// requireWithinTheLimit supposes that every turn that stayed charged was used, cancelled or not.
func (p *pair) requireWithinTheLimit() {
	for i, first := range p.turns {
		sum := 0
		for _, last := range p.turns[i:] {
			sum += last.cost
			if float64(sum) > pairBurst+last.due.Sub(first.due).Seconds()*pairRate {
				require.Fail(p.t, "too much has passed")
			}
		}
	}
}

func TestEveryDifferenceFromXTimeRateIsDocumented(t *testing.T) {
	found := map[string]int{}
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		p := newPair(t)
		agree := true
		for range 40 {
			if difference := p.call(random, agree); difference != "" {
				found[difference]++
				agree = false
			}
		}
		p.requireWithinTheLimit()
	}
	t.Log(found)
	assert.ElementsMatch(t, []string{dueNow, notNewest}, slices.Collect(maps.Keys(found)))
	page, err := os.ReadFile("../../docs/migrating.md")
	require.NoError(t, err)
	for difference := range found {
		assert.Contains(t, string(page), difference)
	}
}
