package table

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
)

type fakeClock struct{ now time.Duration }

func (c *fakeClock) Now() time.Time { return time.Unix(0, int64(c.now)) }

// fixture is a table with a word for each key, on a clock that the test moves.
type fixture struct {
	*Table
	Bound
	time  *fakeClock
	spec  spec.Limit
	meter *Words
	first Contents // of new arrays, if not meter
}

func newFixture(t *testing.T, text string) *fixture {
	t.Helper()
	s, err := spec.Parse(text, spec.InLimiter)
	require.NoError(t, err)
	f := &fixture{time: &fakeClock{}, spec: s}
	f.Table = New(clock.New(f.time), Shards)
	f.Init(0)
	f.setN(t, s.N)
	return f
}

func (f *fixture) setN(t *testing.T, n int64) {
	t.Helper()
	s := f.spec
	s.N = n
	meter, err := (&spec.Builder{Wall: clock.FixedWall(time.Unix(0, 0))}).Meter(s, spec.Cycle{})
	require.NoError(t, err)
	f.meter = &Words{Meter: *meter, Bound: &f.Bound}
	f.eachArray(func(a *Array) { a.Rebuild(f.meter.Next()) })
}

func (f *fixture) eachArray(visit func(*Array)) {
	for sh := range f.EachShard {
		for a := range sh.Arrays() {
			visit(a)
		}
	}
}

// collide gives every key the same shard and the same hash.
func (f *fixture) collide() { f.shardMask, f.secret.factor = 0, 0 }

func (f *fixture) take(key string, cost int64) state.Outcome {
	k, op := f.Key(key), state.Op{Cost: cost}
	sh := f.Lock(k)
	defer sh.Unlock(k)
	s := f.Find(k)
	out, _ := f.meter.Take(state.State{}, state.Empty, f.clock.Now(), state.Op{Cost: cost, Mode: state.Peek})
	switch {
	case s.Live():
		w := s.Word(&f.meter.Meter)
		if out, _ = w.Take(f.clock.Now(), op); out.Status != state.NeedsCells {
			return out
		}
	case cost == 0 || out.Status != state.Granted:
		return out
	case !f.Claim(0):
		return state.Outcome{Status: state.Full}
	default:
		s = sh.Add(k, s, cmp.Or[Contents](f.first, f.meter).Next)
	}
	w := s.Word(&f.meter.Meter)
	out, _ = w.Prepare(s.Account(&f.Bound), op)
	return out
}

func (f *fixture) delete(key string) {
	k := f.Key(key)
	defer f.Lock(k).Unlock(k)
	if s := f.Find(k); s.Live() {
		w := s.Word(&f.meter.Meter)
		w.Drop(s.Account(&f.Bound))
		s.Remove()
	}
}

// check verifies the accounts against the slots themselves.
func (f *fixture) check(t *testing.T) {
	t.Helper()
	var keys, bytes int64
	f.eachArray(func(a *Array) {
		live := 0
		for s := range a.Slots() {
			w := s.Word(&f.meter.Meter)
			live, bytes = live+1, bytes+s.Account(&f.Bound).Weigh(&w)
		}
		require.Equal(t, live, a.live)
		require.LessOrEqual(t, a.taken, a.limit+1+int(a.slots)/f.piece)
		require.Nil(t, a.Next())
		keys += int64(live)
	})
	require.Equal(t, keys, f.keys.Load())
	require.Equal(t, bytes, f.bytes.Load())
}

// The model is a map from each key to the seconds in which its units were
// granted. With times on whole seconds, each limit is a simple filter over them.
func TestTableAgreesWithMap(t *testing.T) {
	counts := map[string]func(granted, now int64) bool{
		"fixed-window 3/4s":           func(granted, now int64) bool { return granted/4 == now/4 },
		"sliding-window 3/4s slots=4": func(granted, now int64) bool { return now-granted <= 4 },
		"sliding-log 3/4s":            func(granted, now int64) bool { return now-granted < 4 },
	}
	for limit, counts := range counts {
		for _, constantHash := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/constantHash=%v", limit, constantHash), func(t *testing.T) {
				f, keys := newFixture(t, limit), 6000
				if constantHash {
					f.collide()
					keys, f.piece, f.small = 600, 16, 32
				}
				runAgainstMap(t, f, keys, counts)
			})
		}
	}
}

func runAgainstMap(t *testing.T, f *fixture, keys int, counts func(granted, now int64) bool) {
	rng := rand.New(rand.NewPCG(1, 2))
	model, n, now := map[string][]int64{}, f.spec.N, int64(0)
	used := func(key string) (units int64) {
		for _, granted := range model[key] {
			if counts(granted, now) {
				units++
			}
		}
		return units
	}
	lengths := []int{0, 3, 7, 12, 13, 33, 60, 61, 62, 200}
	for step := range keys * 12 {
		id := rng.IntN(keys)
		key := strings.Repeat("\x00", lengths[id%len(lengths)]) + fmt.Sprint(id/len(lengths))
		switch roll := rng.IntN(keys * 2); {
		case roll < 4:
			now++
			f.time.now += time.Second
		case roll < 5:
			f.Sweep()
			busy := 0
			for key := range model {
				busy += int(min(used(key), 1))
			}
			require.Equal(t, busy, f.Bound.Len(), "step %d", step)
			f.check(t)
		case roll < 7:
			n = rng.Int64N(5) + 1
			f.setN(t, n)
			f.check(t)
		case roll < keys/8:
			f.delete(key)
			delete(model, key)
		default:
			cost := rng.Int64N(3)
			out, fits := f.take(key, cost), cost == 0 || used(key)+cost <= n
			require.Equal(t, fits, out.Status == state.Granted, "step %d, key %q", step, key)
			for ; fits && cost > 0; cost-- {
				model[key] = append(model[key], now)
			}
			require.Equal(t, max(n-used(key), 0), out.Remaining, "step %d, key %q", step, key)
		}
	}
	f.check(t)
}

func TestKeysWithOneHashDoNotShare(t *testing.T) {
	for _, prefix := range []string{"", strings.Repeat("x", 20), strings.Repeat("x", 100)} {
		f := newFixture(t, "fixed-window 1/m")
		f.collide()
		a, b := "a"+prefix, "b"+prefix
		require.Equal(t, f.Key(a).Hash(), f.Key(b).Hash())
		require.Equal(t, state.Granted, f.take(a, 1).Status)
		require.Equal(t, state.Granted, f.take(b, 1).Status)
		require.Equal(t, state.Limited, f.take(a, 1).Status)
	}
}

func TestResetKeyGetsItsSlotBack(t *testing.T) {
	f := newFixture(t, "sliding-window 1/m")
	for range 100 {
		require.Equal(t, state.Granted, f.take("a", 1).Status)
		f.delete("a")
	}
	k := f.Key("a")
	require.Equal(t, 1, f.Find(k).Array.taken)
}

func TestBytesBoundTheDefaultTable(t *testing.T) {
	f := newFixture(t, "sliding-log 10000/m")
	f.maxBytes = 1 << 20
	for i := range 100 {
		f.take(fmt.Sprint(i), 10000)
	}
	require.Equal(t, 12, f.Bound.Len(), "each key weighs 90 kB")
	require.Equal(t, state.Full, f.take("new", 1).Status)
	f.time.now += time.Minute
	f.Sweep()
	require.Equal(t, state.Granted, f.take("new", 1).Status)
	f.check(t)
}

func TestIdleKeysOfAnotherLengthLeave(t *testing.T) {
	f := newFixture(t, "fixed-window 1/s")
	for i := range 5000 {
		f.take(fmt.Sprintf("%040d", i), 1)
	}
	f.time.now += 2 * time.Minute
	for i := range 20000 {
		f.time.now += 40 * time.Microsecond
		f.take(fmt.Sprint(i), 1)
		f.Tend(f.clock.Now())
	}
	require.Equal(t, 20000, f.Bound.Len())
}

// A weak hash shows as long probes for keys that follow a pattern.
func TestPatternedKeysProbeLikeRandomOnes(t *testing.T) {
	for _, pattern := range []string{"%d", "%016d", "%-16d", "user-%d@example.com", "%080d"} {
		f := newFixture(t, "1/h")
		const keys = 30000
		for i := range keys {
			f.take(fmt.Sprintf(pattern, i), 1)
		}
		probes := 0
		f.eachArray(func(a *Array) {
			for s := range a.Slots() {
				probes += 1 + (s.at-a.home(f.secret.rehash(a, s.at))+len(a.words))%len(a.words)/int(a.stride)
			}
		})
		require.Less(t, probes, 3*keys, "%s: random keys take 2.5 probes at the highest load", pattern)
	}
}

func TestLogSurvivesTheLifeCounterWrapping(t *testing.T) {
	f := newFixture(t, "sliding-log 1/m")
	f.take("a", 1)
	f.Find(f.Key("a")).Array.shard.lives = math.MaxUint32 - 8
	for range 16 {
		f.delete("a")
		require.Equal(t, state.Granted, f.take("a", 1).Status)
		require.Equal(t, state.Limited, f.take("a", 1).Status)
	}
}

// counted counts the slots that it is asked to sweep or move.
type counted struct {
	*Words
	slots *int
}

func (c counted) Next() (Contents, int) { return c, int(c.Width) }

func (c counted) Sweep(p Piece, now int64) {
	*c.slots += (p.to - p.from) / int(p.a.stride)
	c.Words.Sweep(p, now)
}

func (c counted) Move(p Piece) {
	*c.slots += (p.to - p.from) / int(p.a.stride)
	for s := range p.Slots() {
		from, to := s.Word(&c.Meter), s.Successor().Word(&c.Meter)
		from.MoveTo(&to, c.Bound, Conversion{})
	}
}

func TestNoCallDoesMoreThanAFewPieces(t *testing.T) {
	const keys = 30_000
	f, slots := newFixture(t, "fixed-window 1/s"), 0
	f.shardMask, f.first, f.piece, f.small = 0, counted{f.meter, &slots}, 16, 32
	bounded := func(call func()) {
		slots = 0
		call()
		require.LessOrEqual(t, slots, 5*f.piece)
	}
	fill := func() {
		for i := range keys {
			bounded(func() { require.Equal(t, state.Granted, f.take(fmt.Sprint(i), 1).Status) })
		}
	}
	fill()
	f.time.now += time.Second
	slots = 0
	require.True(t, f.FindRoom())
	require.LessOrEqual(t, slots, firstPieces*f.piece)
	require.Greater(t, f.Bound.Len(), keys/2)
	for f.Bound.Len() > 0 {
		bounded(func() { require.True(t, f.FindRoom()) })
	}
	fill()
	f.time.now += time.Hour
	for calls := 0; f.Array(f.Key("0")) != nil; calls++ {
		require.Less(t, calls, keys)
		f.time.now += time.Millisecond
		bounded(func() { f.Tend(f.clock.Now()) })
	}
	require.Zero(t, f.Bound.Len())
}
