package impl

import (
	"context"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/go-chi/httprate"
	"github.com/weir/weir"
	seth "github.com/sethvargo/go-limiter"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"
)

// NewXRate returns x/time/rate's limiter for a token bucket.
func NewXRate(limit weir.Limit) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(float64(limit.N())/limit.Period().Seconds()), int(limit.Burst()))
}

// XRateSyncMap is x/time/rate in a sync.Map. It allocates only for a new key.
func XRateSyncMap[K weir.Key]() Impl[K] {
	return Impl[K]{"xrate-syncmap", func(limit weir.Limit, _ int) Limiter[K] {
		return &xrateSyncMap[K]{limit: limit}
	}}
}

type xrateSyncMap[K weir.Key] struct {
	noClose
	limit weir.Limit
	keys  sync.Map
}

func (x *xrateSyncMap[K]) Allow(key K) bool {
	l, ok := x.keys.Load(key)
	if !ok {
		l, _ = x.keys.LoadOrStore(key, NewXRate(x.limit))
	}
	return l.(*rate.Limiter).Allow()
}

// XRateMutex is x/time/rate in a map, under a mutex held for the lookup alone.
func XRateMutex[K weir.Key]() Impl[K] {
	return Impl[K]{"xrate-mutex", func(limit weir.Limit, _ int) Limiter[K] {
		return &xrateMutex[K]{limit: limit, keys: map[K]*rate.Limiter{}}
	}}
}

type xrateMutex[K weir.Key] struct {
	noClose
	limit weir.Limit
	mu    sync.Mutex
	keys  map[K]*rate.Limiter
}

func (x *xrateMutex[K]) Allow(key K) bool {
	x.mu.Lock()
	l := x.keys[key]
	if l == nil {
		l = NewXRate(x.limit)
		x.keys[key] = l
	}
	x.mu.Unlock()
	return l.Allow()
}

// Sethvargo is sethvargo/go-limiter's memory store, with its sweeper off.
func Sethvargo() Impl[string] {
	return Impl[string]{"sethvargo", func(limit weir.Limit, _ int) Limiter[string] {
		config := memorystore.Config{Tokens: uint64(limit.Burst()), Interval: limit.Period(), DisablePurge: true}
		return &sethStore{store: must(memorystore.New(&config))}
	}}
}

type sethStore struct {
	noClose
	store seth.Store
}

func (s *sethStore) Allow(key string) bool {
	_, _, _, ok, err := s.store.Take(context.Background(), key)
	return ok && err == nil
}

// Throttled is throttled's GCRA on its unbounded map, which spares it the LRU list.
func Throttled() Impl[string] {
	return Impl[string]{"throttled", func(limit weir.Limit, _ int) Limiter[string] {
		quota := throttled.RateQuota{
			MaxRate:  throttled.PerDuration(int(limit.N()), limit.Period()),
			MaxBurst: int(limit.Burst()) - 1, // it grants one more than MaxBurst
		}
		l := must(throttled.NewGCRARateLimiterCtx(must(memstore.NewCtx(0)), quota))
		l.SetMaxCASAttemptsLimit(math.MaxInt) // or contention would show as denials
		return &throttledGCRA{limiter: l}
	}}
}

type throttledGCRA struct {
	noClose
	limiter *throttled.GCRARateLimiterCtx
}

func (t *throttledGCRA) Allow(key string) bool {
	limited, _, err := t.limiter.RateLimitCtx(context.Background(), key, 1)
	return !limited && err == nil
}

// Ulule is ulule/limiter's memory store, called directly, with no prefix or cleaner.
func Ulule() Impl[string] {
	return Impl[string]{"ulule", func(limit weir.Limit, _ int) Limiter[string] {
		return &ululeStore{
			store: memory.NewStoreWithOptions(ulule.StoreOptions{}),
			rate:  ulule.Rate{Period: limit.Period(), Limit: limit.Burst()},
		}
	}}
}

type ululeStore struct {
	noClose
	store ulule.Store
	rate  ulule.Rate
}

func (u *ululeStore) Allow(key string) bool {
	state, err := u.store.Get(context.Background(), key, u.rate)
	return !state.Reached && err == nil
}

// HTTPRate is httprate's counter, which keeps only a hash of each key. It is
// read and then raised under one mutex, as in httprate's middleware, but with
// no headers and one reading of the clock instead of two.
func HTTPRate() Impl[string] {
	return Impl[string]{"httprate", func(limit weir.Limit, _ int) Limiter[string] {
		return &httprateCounter{
			counter: httprate.NewLocalLimitCounter(limit.Period()),
			window:  limit.Period(),
			limit:   int(limit.Burst()),
		}
	}}
}

type httprateCounter struct {
	noClose
	mu      sync.Mutex
	counter httprate.LimitCounter
	window  time.Duration
	limit   int
}

func (h *httprateCounter) Allow(key string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now().UTC()
	start := now.Truncate(h.window)
	current, previous, err := h.counter.Get(key, start, start.Add(-h.window))
	overlap := 1 - float64(now.Sub(start))/float64(h.window)
	if err != nil || current+int(math.Round(float64(previous)*overlap)) >= h.limit {
		return false
	}
	return h.counter.IncrementBy(key, start, 1) == nil
}

// Formatted gives integer keys to a limiter that takes only strings, as its users must.
func Formatted(im Impl[string]) Impl[uint64] {
	return Impl[uint64]{im.Name, func(limit weir.Limit, keys int) Limiter[uint64] {
		return formatted{im.New(limit, keys)}
	}}
}

type formatted struct{ Limiter[string] }

func (f formatted) Allow(key uint64) bool { return f.Limiter.Allow(strconv.FormatUint(key, 16)) }
