package weirgin_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/contrib/weirgin"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/weirhttp"
)

func init() { gin.SetMode(gin.TestMode) }

func newEngine(t *testing.T, rules []engine.Rule, opts ...engine.Option) *engine.Engine {
	e, err := engine.New(&engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": rules}}, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, e.Close()) })
	return e
}

func newLimiter(t *testing.T, burst int64) *weir.Limiter[string] {
	l, err := weir.New[string](weir.TokenBucket(1, time.Hour, burst))
	require.NoError(t, err)
	return l
}

func key(c *gin.Context) string { return c.Query("key") }

func request(c *gin.Context) engine.Request { return engine.Request{Tenant: key(c), Cost: 1} }

func route(chain ...gin.HandlerFunc) *gin.Engine {
	router := gin.New()
	router.Any("/", chain...)
	return router
}

func get(h http.Handler, key string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?key="+key, nil))
	return w
}

type downStore struct{}

func (downStore) Do(_ context.Context, call *engine.Call) error {
	if call.Replicas = 1; call.Op == engine.OpValidate {
		return nil
	}
	return errors.New("down")
}

func TestAnswersAsWeirhttpAndAborts(t *testing.T) {
	plainKey := func(r *http.Request) string { return r.URL.Query().Get("key") }
	plainRequest := func(r *http.Request) engine.Request { return engine.Request{Tenant: plainKey(r)} }
	rules := []engine.Rule{{Name: "calls", Limit: "1/h"}}
	down := []engine.Option{engine.WithStore(downStore{}), engine.WithErrorHandler(func(error) {})}
	teapot := weirhttp.WithDenied(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) }))
	skip := weirhttp.WithSkip(func(r *http.Request) bool { return plainKey(r) == "a" })

	for name, tc := range map[string]struct {
		quota  bool
		engine []engine.Option
		option weirhttp.Option
		want   []int
	}{
		"limit":  {option: weirhttp.WithXRateLimit(), want: []int{200, 429, 200, 400}},
		"denied": {option: teapot, want: []int{200, 418, 200, 400}},
		"quota":  {quota: true, want: []int{200, 429, 200, 400}},
		"skip":   {quota: true, option: skip, want: []int{200, 200, 200, 400}},
		"outage": {quota: true, engine: down, want: []int{503, 503, 503, 400}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ours, theirs := weirgin.Limit(newLimiter(t, 1), key, tc.option), weirhttp.Limit(newLimiter(t, 1), plainKey, tc.option)
				if tc.quota {
					ours = weirgin.Quota(newEngine(t, rules, tc.engine...), request, tc.option)
					theirs = weirhttp.Quota(newEngine(t, rules, tc.engine...), plainRequest, tc.option)
				}
				var ran bool
				router := route(ours, func(*gin.Context) { ran = true })
				plain := theirs(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
				for i, key := range []string{"a", "a", "b", strings.Repeat("k", 4097)} {
					ran = false
					got, want := get(router, key), get(plain, key)
					assert.Equal(t, tc.want[i], got.Code)
					assert.Equal(t, got.Code == http.StatusOK, ran)
					assert.Equal(t, want.Header(), got.Header())
					assert.Equal(t, want.Body.String(), got.Body.String())
				}
			})
		})
	}
}

func TestSettlesAndFinishesAfterTheChain(t *testing.T) {
	for _, panics := range []bool{false, true} {
		e := newEngine(t, []engine.Rule{{Name: "busy", Limit: "in-flight 1"}, {Name: "tokens", Limit: "sliding-window 100/d", Weighted: true}})
		router := route(gin.RecoveryWithWriter(io.Discard), weirgin.Quota(e, request), func(*gin.Context) {}, func(c *gin.Context) {
			res, err := e.Peek(c, request(c))
			assert.NoError(t, err)
			assert.False(t, res.Allowed, "the slot is held")
			if assert.True(t, weirhttp.ReportCost(c.Request.Context(), 60)); panics {
				panic("broken")
			}
		})
		granted := map[bool]int{false: 200, true: 500}[panics]
		for _, want := range []int{granted, granted, 429} {
			assert.Equal(t, want, get(router, "a").Code)
		}
	}
}

func TestResultLastsAsLongAsTheChain(t *testing.T) {
	e := newEngine(t, []engine.Rule{{Name: "login", Limit: "1/h"}})
	router := route(func(c *gin.Context) {
		c.Next()
		_, ok := weirhttp.ResultFrom(c.Request.Context())
		assert.False(t, ok)
	}, weirgin.Quota(e, request), func(c *gin.Context) {
		res, ok := weirhttp.ResultFrom(c)
		require.True(t, ok)
		assert.NoError(t, e.Cancel(c, res))
	})
	router.ContextWithFallback = true
	for range 3 {
		assert.Equal(t, http.StatusOK, get(router, "a").Code)
	}
}

func TestPanicInKeyAborts(t *testing.T) {
	swallow := func(c *gin.Context) {
		defer func() { assert.Equal(t, "no key", recover()) }()
		c.Next()
	}
	limit := weirgin.Limit(newLimiter(t, 1), func(*gin.Context) string { panic("no key") })
	get(route(swallow, limit, func(*gin.Context) { t.Error("the handler ran") }), "a")
}

// The server removes the files of the form that it finds on its own request.
func TestUploadsReachTheOriginalRequest(t *testing.T) {
	e := newEngine(t, []engine.Rule{{Name: "calls", Limit: "1/h"}})
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader("--b\r\nContent-Disposition: form-data; name=f; filename=f\r\n\r\nx\r\n--b--"))
	r.Header.Set("Content-Type", "multipart/form-data; boundary=b")
	route(weirgin.Limit(newLimiter(t, 1), key), weirgin.Quota(e, request), func(c *gin.Context) {
		_, err := c.FormFile("f")
		assert.NoError(t, err)
	}).ServeHTTP(httptest.NewRecorder(), r)
	assert.NotNil(t, r.MultipartForm)
}

func TestConcurrentRequestsKeepTheirOwnContext(t *testing.T) {
	var handled [4]atomic.Int64
	router := route(weirgin.Limit(newLimiter(t, 25), key), func(c *gin.Context) {
		i, _ := strconv.Atoi(key(c))
		handled[i].Add(1)
	})
	var wg sync.WaitGroup
	for i := range 64 {
		wg.Go(func() {
			for range 10 {
				get(router, strconv.Itoa(i%len(handled)))
			}
		})
	}
	wg.Wait()
	for i := range handled {
		assert.EqualValues(t, 25, handled[i].Load())
	}
}
