package suggest

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/cmd/weir/internal/replay"
	"github.com/weir/weir/internal/ratio"
)

const (
	leakyBucket = "leaky-bucket"
	slots       = 10 // the text form's default
	// maxDrain is within the time that a full bucket may take to drain, at any rate.
	maxDrain = 3660 * 24 * time.Hour
)

// algorithm makes the limits to try. A larger n or size never touches a client that a
// smaller one leaves alone, which is what lets a search halve its range.
type algorithm struct {
	// withRate has the largest size that may go with n.
	withRate func(n int64, per time.Duration) weir.Limit
	// withSize is set for a bucket.
	withSize func(n int64, per time.Duration, size int64) weir.Limit
}

// Suggest returns a limit for each algorithm. The traffic is what a replay with this
// result recorded.
func (t *Traffic) Suggest(read *replay.Result, share Share, per time.Duration) *Result {
	res := &Result{
		Requests: read.Requests, Keys: read.Keys, Skipped: read.Skipped, Late: read.Late,
		Share: share.percent(), Needed: share.countOf(read.Keys),
	}
	s := search{t, per, int(res.Keys - res.Needed)}
	for _, a := range []algorithm{
		{func(n int64, per time.Duration) weir.Limit { return weir.TokenBucket(n, per, n) }, weir.TokenBucket},
		{func(n int64, per time.Duration) weir.Limit {
			drains := ratio.Floor(uint64(n), uint64(maxDrain), uint64(per))
			return weir.LeakyBucket(n, per, int64(min(uint64(max(t.maxCost, 1)), drains)))
		}, weir.LeakyBucket},
		{withRate: weir.FixedWindow},
		{withRate: func(n int64, per time.Duration) weir.Limit { return weir.SlidingWindow(n, per, slots) }},
		{withRate: weir.SlidingLog},
	} {
		out := Suggestion{Algorithm: a.withRate(1, per).Algorithm(), Touched: []Client{}}
		limit, err := s.tightest(a)
		if err == nil {
			err = t.describe(&out, limit, read)
		}
		if err != nil {
			out.Reason = strings.TrimPrefix(err.Error(), "weir: ")
		}
		res.Suggestions = append(res.Suggestions, out)
	}
	return res
}

type search struct {
	*Traffic
	per   time.Duration
	spare int // how many clients may be touched
}

// tightest lowers the rate first, and then a bucket's size at that rate.
func (s search) tightest(a algorithm) (limit weir.Limit, err error) {
	if a.withRate(1, s.per).Algorithm() == leakyBucket {
		var doubled int64
		for _, c := range s.clients {
			if c.doubled {
				doubled++
			}
		}
		if doubled > int64(s.spare) {
			return limit, fmt.Errorf("it cannot pass two requests at one instant, and %s sent two with the same time; "+
				"if they may wait, give it the token bucket's numbers", replay.Count(doubled, "client"))
		}
	}
	n, err := s.leastThatFits(math.MaxInt64, func(n int64) weir.Limit { return a.withRate(n, s.per) })
	if err != nil {
		return limit, err
	}
	limit = a.withRate(n, s.per)
	if !valid(limit) {
		return limit, fmt.Errorf("it would take more than %d a period, the most that this algorithm can hold", n-1)
	}
	if a.withSize == nil {
		return limit, nil
	}
	size, err := s.leastThatFits(limit.Burst(), func(size int64) weir.Limit { return a.withSize(n, s.per, size) })
	return a.withSize(n, s.per, size), err
}

func valid(limit weir.Limit) bool {
	_, err := limit.MarshalText()
	return err == nil
}

// leastThatFits returns the least x from 1 to enough whose limit spares enough clients or is too
// large to be valid. It doubles x and then halves the range. A client that gets the same
// verdict all over the range is not tried again, so most are tried only a few times.
func (s search) leastThatFits(enough int64, limitOf func(x int64) weir.Limit) (int64, error) {
	settled := make([]bool, len(s.clients))
	skip := make([]bool, len(s.clients))
	spare := s.spare
	for tooFew := int64(0); enough-tooFew > 1; {
		x := tooFew + min(max(tooFew, 1), (enough-tooFew)/2)
		limit := limitOf(x)
		if !valid(limit) {
			enough = x
			continue
		}
		copy(skip, settled)
		touched := 0
		if err := s.run(limit, skip, func(c int32, _ bool) { skip[c], touched = true, touched+1 }); err != nil {
			return 0, err
		}
		if touched <= spare {
			// Every tighter limit touches these too.
			enough, spare = x, spare-touched
			copy(settled, skip)
			continue
		}
		// No looser limit touches the others.
		tooFew = x
		for c := range settled {
			settled[c] = settled[c] || !skip[c]
		}
	}
	return enough, nil
}

// describe runs all the traffic through limit.
func (t *Traffic) describe(out *Suggestion, limit weir.Limit, read *replay.Result) error {
	touched := map[int32]Client{}
	err := t.run(limit, make([]bool, len(t.clients)), func(number int32, denied bool) {
		c := touched[number]
		if denied {
			c.Denied++
		} else {
			c.Delayed++
		}
		touched[number] = c
	})
	if err != nil {
		return err
	}
	out.Limit, out.Untouched = limit.String(), int64(len(t.clients)-len(touched))
	for number, c := range touched {
		c.Key, c.Requests = read.Key(int(number)), t.clients[number].requests
		out.Denied += c.Denied
		out.Delayed += c.Delayed
		out.Touched = append(out.Touched, c)
	}
	slices.SortFunc(out.Touched, func(a, b Client) int {
		return cmp.Or(cmp.Compare(b.Denied, a.Denied), cmp.Compare(b.Delayed, a.Delayed), strings.Compare(a.Key, b.Key))
	})
	return nil
}
