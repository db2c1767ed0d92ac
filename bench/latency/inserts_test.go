package latency_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/bench/internal/impl"
)

// BenchmarkGrowth times every call while one goroutine adds 10 million keys (20,000
// under -short), with a call on a present key after each. Run it with -benchtime 1x.
func BenchmarkGrowth(b *testing.B) {
	newKeys := 10_000_000
	if testing.Short() {
		newKeys = 20_000
	}
	everyCall(b, impl.Weir[string](), func(b *testing.B, l impl.Limiter[string], s *stream) {
		for i := range newKeys {
			s.pair(l, i, i+1)
		}
		require.Equal(b, newKeys, s.added)
		if w := impl.Unwrap(l); w != nil {
			require.Equal(b, newKeys, w.Len())
		}
	})
}

// BenchmarkFullTable times every call on a limiter that holds 500,000 live keys, while
// new keys alternate with present ones for 2.5 s (5,000 keys and 10 ms under -short).
// weir is at its bound: it denies the new keys, and looks for idle ones once a second.
// The peers have no bound, and add them. Run it with -benchtime 1x.
func BenchmarkFullTable(b *testing.B) {
	held, span := 500_000, 2500*time.Millisecond
	if testing.Short() {
		held, span = 5000, 10*time.Millisecond
	}
	ours := impl.Impl[string]{Name: "weir", New: func(limit weir.Limit, _ int) impl.Limiter[string] {
		l, err := weir.New[string](limit, weir.WithMaxKeys(held))
		if err != nil {
			panic(err) // the arguments are constants
		}
		return bounded{l}
	}}
	everyCall(b, ours, func(b *testing.B, l impl.Limiter[string], s *stream) {
		require.NoError(b, impl.Fill(l, held, impl.Key16))
		runtime.GC()
		for start := time.Now(); s.pairs == 0 || time.Since(start) < span; {
			s.pair(l, held+s.pairs, held)
		}
		if w, ok := l.(bounded); ok {
			require.Zero(b, s.added)
			require.Equal(b, held, w.Len())
		} else {
			require.Equal(b, s.pairs, s.added)
		}
	})
}

type bounded struct{ *weir.Limiter[string] }

func (bounded) Close() {}

// empty grants everything, and holds nothing.
type empty struct{}

func (empty) Allow(string) bool { return true }
func (empty) Close()            {}

// everyCall reports the calls that run makes on a new limiter of each kind. Every
// figure includes the timer: impl=timer shows what it and the machine add.
func everyCall(b *testing.B, ours impl.Impl[string], run func(*testing.B, impl.Limiter[string], *stream)) {
	timer := impl.Impl[string]{Name: "timer", New: func(weir.Limit, int) impl.Limiter[string] { return empty{} }}
	for _, im := range append([]impl.Impl[string]{timer, ours}, impl.ExactPeers()...) {
		b.Run("impl="+im.Name, func(b *testing.B) {
			var h histogram
			for b.Loop() {
				runtime.GC() // of the previous limiter
				l, s := im.New(impl.Lasting(), 0), stream{times: &h, start: time.Now()}
				run(b, l, &s)
				l.Close()
				require.Equal(b, s.pairs, s.granted, "every call on a present key must be a grant")
			}
			h.report(b)
		})
	}
}

// stream times calls one by one, and counts the grants to new and to present keys.
type stream struct {
	times                 *histogram
	start                 time.Time
	pairs, added, granted int
}

// pair asks for a new key, and then for any of the keys below present. Making a key is
// not timed, nor is any work that its allocation does for the collector.
func (s *stream) pair(l impl.Limiter[string], newKey, present int) {
	s.added += s.call(l, impl.Key16(newKey))
	s.granted += s.call(l, impl.Key16(int(impl.KeyInt(newKey)%uint64(present))))
	s.pairs++
}

func (s *stream) call(l impl.Limiter[string], key string) (granted int) {
	before := time.Since(s.start)
	ok := l.Allow(key)
	s.times.add(time.Since(s.start) - before)
	if ok {
		return 1
	}
	return 0
}
