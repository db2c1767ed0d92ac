package linear

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testing/model"
)

var histories = flag.Uint64("histories", 40, "the fewest histories to check for each algorithm")

var algorithms = []model.Algorithm{
	model.TokenBucket, model.LeakyBucket, model.FixedWindow, model.SlidingWindow, model.SlidingLog,
}

// races counts the calls that show that histories were hard ones.
type races struct {
	conflicts int // granted Takes that lost a compare-and-swap first
	growths   int // inserts that rebuilt the array
	changes   int // SetLimits that moved keys
	sweeps    int
	late      int // refunds after the clock had moved
	overlaps  int // refunds with another between them and their grant
}

// count adds the calls that overlapped a Take of a hot key.
func (r *races) count(h history) {
	for _, o := range h.ops {
		if o.kind == refund && o.from > o.grantedAt {
			r.late++
		}
		if o.kind == refund && slices.ContainsFunc(h.ops, func(p op) bool {
			return p.kind == refund && p.key == o.key && o.grantedBy < p.call && p.back < o.call
		}) {
			r.overlaps++
		}
		switch {
		case !slices.ContainsFunc(h.ops, func(p op) bool { return p.kind == take && p.client != o.client && p.overlaps(o) }):
		case o.kind == take && !o.brief && o.got.err == nil && o.reads.attempts > 1:
			r.conflicts++
		case o.reads.growths > 0:
			r.growths++
		case o.kind == setLimit && o.reads.copies > 0:
			r.changes++
		case o.kind == sweep && o.reads.attempts > 0:
			r.sweeps++
		}
	}
}

func (r *races) enough() bool {
	return min(r.conflicts, r.growths, r.changes, r.sweeps, r.late, r.overlaps) >= 20
}

func TestConcurrentHistoriesAreLinearizable(t *testing.T) {
	for _, algorithm := range algorithms {
		t.Run(string(algorithm), func(t *testing.T) {
			var seen races
			seed, calls := uint64(0), 0
			// A schedule that yields few races gets more histories, not a failure.
			for ; seed < *histories || !seen.enough(); seed++ {
				require.Less(t, seed, *histories+3000, "the histories have too few races: %+v", seen)
				h := record(t, algorithm, seed, clients)
				for key := range hotKeys {
					if !h.linearizable(key) {
						t.Fatalf("seed %d, key %d: no order explains the calls %s", seed, key, h.describe(key))
					}
				}
				seen.count(h)
				calls += len(h.ops)
			}
			t.Logf("%d histories, %d calls, races %+v", seed, calls, seen)
		})
	}
}

func TestALoneCallerShowsNoConflicts(t *testing.T) {
	for _, algorithm := range algorithms {
		for seed := range uint64(10) {
			for _, o := range record(t, algorithm, seed, 1).ops {
				if o.kind == take && !o.brief && o.got.err == nil {
					require.LessOrEqual(t, o.reads.attempts, 1, "%s: a second attempt no longer shows a conflict", algorithm)
				}
			}
		}
	}
}

// With one caller, no other order or time can explain a changed answer.
func TestEveryDoctoredAnswerIsRejected(t *testing.T) {
	doctors := map[string]func(*answer){
		"Remaining":  func(a *answer) { a.remaining-- },
		"RetryAfter": func(a *answer) { a.retryAfter ^= 1 },
		"ResetAfter": func(a *answer) { a.resetAfter ^= 1 },
		"verdict": func(a *answer) {
			if a.err == nil {
				a.err = weir.ErrLimited
			} else {
				a.err = nil
			}
		},
	}
	for _, algorithm := range algorithms {
		h, doctored := record(t, algorithm, 1, 1), 0
		for i, o := range h.ops {
			if o.kind != take && o.kind != peek || o.brief {
				continue
			}
			require.True(t, h.linearizable(o.key), h.describe(o.key))
			for name, doctor := range doctors {
				doctor(&h.ops[i].got)
				assert.False(t, h.linearizable(o.key), "%s: %s of call %d", algorithm, name, o.call)
				h.ops[i] = o
				doctored++
			}
		}
		require.Positive(t, doctored)
	}
}

func TestKnownRacesAreRejected(t *testing.T) {
	const ms = time.Millisecond
	granted := func(remaining int64, resetAfter time.Duration) answer {
		return answer{remaining: remaining, resetAfter: resetAfter}
	}
	// Each case ends with a call that is answered rightly, and then wrongly.
	for name, c := range map[string]struct {
		first        limit
		ops          []op
		right, wrong answer
	}{
		"two callers get the last unit": {
			limit{model.FixedWindow, 1, 0},
			[]op{{kind: take, units: 1, call: 1, back: 3, got: granted(0, 1000*ms)}, {kind: take, units: 1, call: 2, back: 4}},
			answer{weir.ErrLimited, 0, 1000 * ms, 1000 * ms}, granted(0, 1000*ms),
		},
		"a stale time meets a later grant": {
			limit{model.TokenBucket, 10, 2},
			[]op{
				{kind: take, units: 1, call: 2, back: 3, from: 500, to: 500, got: granted(1, 100*ms)},
				{kind: take, units: 1, call: 1, back: 4, to: 500},
			},
			granted(0, 200*ms), answer{weir.ErrLimited, 0, 500 * ms, 600 * ms},
		},
		"a sweep forgets a grant": {
			limit{model.SlidingWindow, 2, 0},
			[]op{
				{kind: sweep, call: 1, back: 4},
				{kind: take, units: 1, call: 2, back: 3, got: granted(1, 1200*ms)},
				{kind: peek, call: 5, back: 6},
			},
			granted(1, 1200*ms), granted(2, 0),
		},
		"the old limit comes back": {
			limit{model.SlidingLog, 2, 0},
			[]op{
				{kind: setLimit, limit: limit{model.SlidingLog, 5, 0}, call: 1, back: 6},
				{kind: peek, call: 2, back: 3, got: granted(5, 0)},
				{kind: peek, call: 4, back: 5},
			},
			granted(5, 0), granted(2, 0),
		},
	} {
		t.Run(name, func(t *testing.T) {
			h, last := history{c.first, c.ops}, &c.ops[len(c.ops)-1]
			last.got = c.right
			assert.True(t, h.linearizable(0))
			last.got = c.wrong
			assert.False(t, h.linearizable(0))
		})
	}
}
