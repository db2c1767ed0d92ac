package weirhttp_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/weirhttp"
)

// keepCalling has 50 callers send requests to handler until stop is called.
func keepCalling(t *testing.T, handler http.HandlerFunc) (stop func()) {
	rt := &weirhttp.Transport{Base: inMemory{handler, 10 * time.Millisecond}}
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			for ctx.Err() == nil {
				_, _ = fetch(ctx, rt, "http://a/") // the handler counts what matters
			}
		})
	}
	return func() {
		cancel()
		wg.Wait()
	}
}

func TestTransportBacksOffAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var refused, served atomic.Int64
		start := time.Now()
		defer keepCalling(t, func(w http.ResponseWriter, _ *http.Request) {
			if time.Since(start) < 10*time.Second {
				refused.Add(1)
				w.WriteHeader(http.StatusTooManyRequests)
				return
			}
			served.Add(1)
		})()
		time.Sleep(time.Second)
		require.EqualValues(t, 3, refused.Load())
		time.Sleep(15100 * time.Millisecond) // the holds add up to 15.75 s
		assert.EqualValues(t, 6, refused.Load())
		assert.Greater(t, served.Load(), int64(200))
	})
}

func TestTransportSendsOnlyWhatIsLeft(t *testing.T) {
	for _, tc := range []struct {
		quota, cost int64
		slow        time.Duration // each answer but the first
	}{{5, 1, 30 * time.Second}, {1000, 100, 0}} {
		synctest.Test(t, func(t *testing.T) {
			var sent atomic.Int64
			defer keepCalling(t, func(w http.ResponseWriter, _ *http.Request) {
				n := sent.Add(1)
				w.Header().Set("RateLimit", fmt.Sprintf(`"a";a=%d;w=300;c=%d`, max(tc.quota-n*tc.cost, 0), tc.cost))
				if n > 1 {
					time.Sleep(tc.slow)
				}
			})()
			time.Sleep(299 * time.Second)
			assert.Equal(t, tc.quota/tc.cost, sent.Load())
			time.Sleep(40 * time.Second)
			assert.Greater(t, sent.Load(), tc.quota/tc.cost, "it goes on after the window")
		})
	}
}

func TestTransportReportsAMissedDeadlineAsATimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := &weirhttp.Transport{Base: inMemory{handler: saysOnce(429, "Retry-After: 60")}}
		_, err := fetch(t.Context(), rt, "http://a/")
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = fetch(ctx, rt, "http://a/")
		assert.True(t, (&url.Error{Err: err}).Timeout())
	})
}

func TestUnlimitedSendsNoFields(t *testing.T) {
	l, err := weir.New[string](weir.Unlimited())
	require.NoError(t, err)
	w := httptest.NewRecorder()
	weirhttp.Limit(l, header, weirhttp.WithXRateLimit())(nothing).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	assert.Equal(t, http.StatusOK, w.Code)
	assert.Empty(t, w.Header())
}
