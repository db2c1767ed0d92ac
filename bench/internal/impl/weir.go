package impl

import (
	"time"

	"github.com/weir/weir"
)

// Weir calls Allow, on the real clock.
func Weir[K weir.Key]() Impl[K] {
	return Impl[K]{"weir", func(limit weir.Limit, _ int) Limiter[K] {
		return plain[K]{Limiter: must(weir.New[K](limit))}
	}}
}

// WeirTake calls Take, which also works out what remains and when it is all back.
func WeirTake[K weir.Key]() Impl[K] {
	return Impl[K]{"weir-take", func(limit weir.Limit, _ int) Limiter[K] {
		return taking[K]{plain[K]{Limiter: must(weir.New[K](limit))}}
	}}
}

// WeirCoarse calls Allow, on a clock that is refreshed every millisecond.
func WeirCoarse[K weir.Key]() Impl[K] {
	return Impl[K]{"weir-coarse", func(limit weir.Limit, _ int) Limiter[K] {
		clock := weir.NewCoarseClock(time.Millisecond)
		return coarse[K]{plain[K]{Limiter: must(weir.New[K](limit, weir.WithClock(clock)))}, clock}
	}}
}

// WeirBatch has Run call AllowBatch with BatchSize keys, on the real clock.
func WeirBatch[K weir.Key]() Impl[K] {
	return Impl[K]{"weir-batch", func(limit weir.Limit, _ int) Limiter[K] {
		return batched[K]{plain[K]{Limiter: must(weir.New[K](limit))}}
	}}
}

// Unwrap returns the weir.Limiter behind l, or nil if l is something else.
func Unwrap[K weir.Key](l Limiter[K]) *weir.Limiter[K] {
	switch l := l.(type) {
	case plain[K]:
		return l.Limiter
	case taking[K]:
		return l.Limiter
	case coarse[K]:
		return l.Limiter
	case batched[K]:
		return l.Limiter
	}
	return nil
}

type plain[K weir.Key] struct {
	noClose
	*weir.Limiter[K]
}

type taking[K weir.Key] struct{ plain[K] }

func (t taking[K]) Allow(key K) bool { return t.Take(key, 1).Allowed }

type coarse[K weir.Key] struct {
	plain[K]
	clock *weir.CoarseClock
}

func (c coarse[K]) Close() { c.clock.Stop() }

type batched[K weir.Key] struct{ plain[K] }

func (b batched[K]) run(keys []K) (granted int) {
	var verdicts [BatchSize]bool
	for len(keys) > 0 {
		n := min(len(keys), BatchSize)
		b.AllowBatch(keys[:n], verdicts[:n])
		for _, ok := range verdicts[:n] {
			if ok {
				granted++
			}
		}
		keys = keys[n:]
	}
	return granted
}
