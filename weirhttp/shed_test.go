package weirhttp_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/weirhttp"
)

const shedStart = 100 // the limit of a new Shed

func serveThrough(ctx context.Context, m middleware, h http.HandlerFunc) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	m(h).ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	return w
}

// fillUp nests requests until one is refused. It returns how many got in, and the refusal.
func fillUp(ctx context.Context, m middleware) (admitted int, refusal *httptest.ResponseRecorder) {
	var nest http.HandlerFunc
	nest = func(http.ResponseWriter, *http.Request) {
		if w := serveThrough(ctx, m, nest); w.Code != http.StatusOK {
			refusal = w
		} else {
			admitted++
		}
	}
	nest(nil, nil)
	return admitted, refusal
}

func TestShedRefusesWithA503AndNoQuota(t *testing.T) {
	shed := weirhttp.Shed(weirhttp.WithXRateLimit())
	assert.Empty(t, serveThrough(t.Context(), shed, func(http.ResponseWriter, *http.Request) {}).Header())
	assert.Panics(t, func() {
		serveThrough(t.Context(), shed, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	})
	admitted, w := fillUp(t.Context(), shed)
	assert.Equal(t, shedStart, admitted, "both slots have been freed")
	assert.Equal(t, http.StatusServiceUnavailable, w.Code)
	assert.Equal(t, "1", w.Header().Get("Retry-After"))
	assert.Contains(t, w.Body.String(), "temporary-reduced-capacity")
	for name := range w.Header() {
		assert.NotContains(t, name, "Ratelimit")
	}
}

func TestShedLeavesAnOuterQuotaInSight(t *testing.T) {
	e, err := engine.New(&engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": {{Name: "own", Limit: "9/h"}}}})
	require.NoError(t, err)
	quota := weirhttp.Quota(e, func(*http.Request) engine.Request { return engine.Request{} })
	var name string
	serveThrough(t.Context(), func(h http.Handler) http.Handler { return quota(weirhttp.Shed()(h)) }, func(_ http.ResponseWriter, r *http.Request) {
		res, _ := weirhttp.ResultFrom(r.Context())
		name = res.Name
	})
	assert.Equal(t, "own", name)
}

func TestShedFreesTheSlotOfAnOpenStream(t *testing.T) {
	for name, c := range map[string]struct {
		start func(http.ResponseWriter)
		room  int
	}{
		"plain": {func(w http.ResponseWriter) { w.(http.Flusher).Flush() }, shedStart - 1},
		"events": {func(w http.ResponseWriter) {
			w.Header().Set("Content-Type", "Text/Event-Stream; charset=utf-8")
			w.(http.Flusher).Flush()
		}, shedStart},
		"hijacked": {func(w http.ResponseWriter) {
			if conn, _, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
				_, _ = conn.Write([]byte("HTTP/1.1 204 No Content\r\n\r\n"))
				_ = conn.Close()
			}
		}, shedStart},
	} {
		shed, room := weirhttp.Shed(), make(chan int, 1)
		server := httptest.NewServer(shed(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			c.start(w)
			admitted, _ := fillUp(t.Context(), shed)
			room <- admitted
		})))
		resp, err := server.Client().Get(server.URL)
		require.NoError(t, err)
		assert.Equal(t, c.room, <-room, name)
		assert.NoError(t, resp.Body.Close())
		server.Close()
	}
}

// These handlers never block, so without the yield each would finish before the next began.
func TestShedSeesRequestsThatWaitForTheCPU(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	shed, start := weirhttp.Shed(), make(chan struct{})
	var refused atomic.Int64
	var all sync.WaitGroup
	for range 10 * shedStart {
		all.Go(func() {
			<-start
			if serveThrough(t.Context(), shed, func(http.ResponseWriter, *http.Request) {}).Code != http.StatusOK {
				refused.Add(1)
			}
		})
	}
	close(start)
	all.Wait()
	assert.Greater(t, refused.Load(), int64(shedStart))
}

// goodputOfPool sends a pool half of its capacity for so long, and then three times its capacity.
// Clients hang up after 500 ms, with no deadline that the server can see, as in HTTP. It returns the
// percentage of the capacity that was served in time, in each second of the overload.
func goodputOfPool(t *testing.T, calm time.Duration, seconds int) (percents []int64) {
	const workers, work, capacity = 4, 20 * time.Millisecond, 200
	synctest.Test(t, func(t *testing.T) {
		shed, pool := weirhttp.Shed(), make(chan struct{}, workers)
		var good atomic.Int64
		var all sync.WaitGroup
		handle := func(_ http.ResponseWriter, r *http.Request) {
			select {
			case pool <- struct{}{}:
				time.Sleep(work)
				<-pool
			case <-r.Context().Done():
			}
			if r.Context().Err() == nil {
				good.Add(1)
			}
		}
		send := func(perSecond, length time.Duration) {
			for start := time.Now(); time.Since(start) < length; time.Sleep(time.Second / perSecond) {
				ctx, hangUp := context.WithCancel(t.Context())
				time.AfterFunc(500*time.Millisecond, hangUp)
				all.Go(func() { serveThrough(ctx, shed, handle) })
			}
		}
		send(capacity/2, calm)
		for range seconds {
			good.Store(0)
			send(3*capacity, time.Second)
			percents = append(percents, good.Load()*100/capacity)
		}
		all.Wait()
	})
	return percents
}

func TestShedKeepsGoodputUnderOverload(t *testing.T) {
	for _, calm := range []time.Duration{0, 2 * time.Second} {
		percents := goodputOfPool(t, calm, 15)
		var sum int64
		for _, percent := range percents[10:] {
			sum += percent
		}
		assert.Greater(t, sum/5, int64(85), "after a calm of %v: %v", calm, percents)
	}
}

// Copies of an auto limit that guard one backend drift up, so a client must not be able to have one.
func TestTransportsLimiterCannotBeAuto(t *testing.T) {
	_, err := weir.ParseLimit("in-flight auto")
	assert.ErrorContains(t, err, `unknown algorithm "in-flight"`)
}
