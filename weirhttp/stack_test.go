package weirhttp_test

import (
	"context"
	"errors"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/weirhttp"
)

func bare(h http.Handler) http.Handler { return h }

func TestStackedLimitsReportTheTighter(t *testing.T) {
	for _, order := range [][2]string{{"5/m", "100/m"}, {"100/m", "5/m"}} {
		h := limited(t, order[1], new(clock), header, weirhttp.WithXRateLimit())(nothing)
		h = limited(t, order[0], new(clock), header, weirhttp.WithXRateLimit())(h)
		got := record(h).Header()
		assert.Equal(t, []string{"5"}, got.Values("X-RateLimit-Limit"), order)
		assert.Equal(t, []string{"4"}, got.Values("X-RateLimit-Remaining"), order)
		assert.Equal(t, []string{`"default";q=5;w=60`}, got.Values("RateLimit-Policy"), order)
		assert.Equal(t, []string{`"default";a=4;r=4;w=12;t=12`}, got.Values("RateLimit"), order)
	}
}

func TestStackedLimitThatDeniesIsReported(t *testing.T) {
	inner, _ := quota(t, engine.Rule{Name: "default", Limit: "15/m", Weighted: true})
	h := limited(t, "3/m", new(clock), header)(inner(nothing))
	url := serve(t, bare, h.ServeHTTP)
	require.Equal(t, 200, get(t, url).status)
	assert.Equal(t, []string{`"default";a=5;r=5;w=20;t=20`}, get(t, url).Values("RateLimit"))
}

func TestFieldsBehindAReverseProxy(t *testing.T) {
	upstream, err := url.Parse(serve(t, bare, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // sends the 100 Continue, if one is expected
		if left := r.Header.Get("Left"); left != "" {
			w.Header().Set("X-RateLimit-Limit", "70")
			w.Header().Set("X-RateLimit-Remaining", left)
			w.Header().Set("X-RateLimit-Reset", "1")
			w.Header().Set("RateLimit", `"u,p";a=1, Default;a=`+left)
			w.Header().Set("RateLimit-Policy", `"u,p";q=2, Default;q=70`)
		}
		if r.Header.Get("Upgrade") != "" {
			w.Header().Set("Connection", "Upgrade")
			w.Header().Set("Upgrade", "echo")
			w.WriteHeader(http.StatusSwitchingProtocols)
		} else if r.Header.Get("Deny") != "" {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	require.NoError(t, err)
	ours := []string{"5", "4", `"default";a=4;r=4;w=12;t=12`, `"default";q=5;w=60`}
	both := []string{"5", "4", ours[2] + ` "u,p";a=1`, ours[3] + ` "u,p";q=2`}
	for name, tc := range map[string]struct {
		request http.Header
		want    []string
	}{
		"looser":   {http.Header{"Left": {"69"}}, both},
		"upgrade":  {http.Header{"Left": {"69"}, "Connection": {"Upgrade"}, "Upgrade": {"echo"}}, both},
		"tighter":  {http.Header{"Left": {"2"}}, []string{"70", "2", `"u,p";a=1 Default;a=2`, `"u,p";q=2 Default;q=70`}},
		"denies":   {http.Header{"Left": {"9"}, "Deny": {"1"}}, []string{"70", "9", `"u,p";a=1 Default;a=9`, `"u,p";q=2 Default;q=70`}},
		"continue": {http.Header{"Expect": {"100-continue"}}, ours},
	} {
		proxy := httputil.NewSingleHostReverseProxy(upstream)
		for form, m := range bothMiddlewares(t, "5/m", new(clock), weirhttp.WithXRateLimit()) {
			r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, serve(t, m, proxy.ServeHTTP), strings.NewReader("body"))
			require.NoError(t, err)
			r.Header = tc.request
			resp, err := http.DefaultClient.Do(r)
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
			var got []string
			for _, field := range []string{"X-RateLimit-Limit", "X-RateLimit-Remaining", "RateLimit", "RateLimit-Policy"} {
				got = append(got, strings.Join(resp.Header.Values(field), " "))
			}
			assert.Equal(t, tc.want, got, "%s, %s", name, form)
			assert.Len(t, resp.Header.Values("X-RateLimit-Reset"), 1, "%s, %s", name, form)
		}
	}
}

func TestFieldsAreRestoredHoweverTheResponseStarts(t *testing.T) {
	for name, start := range map[string]func(http.ResponseWriter){
		"return":      func(http.ResponseWriter) {},
		"Write":       func(w http.ResponseWriter) { _, _ = w.Write([]byte("x")) },
		"WriteString": func(w http.ResponseWriter) { _, _ = io.WriteString(w, "x") },
		"ReadFrom":    func(w http.ResponseWriter) { _, _ = w.(io.ReaderFrom).ReadFrom(strings.NewReader("x")) },
		"Flush":       func(w http.ResponseWriter) { w.(http.Flusher).Flush() },
		"controller": func(w http.ResponseWriter) {
			c := http.NewResponseController(w)
			assert.NoError(t, errors.Join(c.SetWriteDeadline(time.Time{}), c.EnableFullDuplex(), c.Flush()))
		},
	} {
		got := get(t, serve(t, limited(t, "5/m", new(clock), header), func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			clear(w.Header())
			start(w)
		}))
		assert.Equal(t, []string{`"default";q=5;w=60`}, got.Values("RateLimit-Policy"), name)
	}
}

func TestWriterClaimsNoAbilityThatItLacks(t *testing.T) {
	var flushes, hijacks bool
	h := limited(t, "5/m", new(clock), header)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, flushes = w.(http.Flusher)
		_, hijacks = w.(http.Hijacker)
	}))
	record(h)
	assert.Equal(t, [2]bool{true, false}, [2]bool{flushes, hijacks})
	h.ServeHTTP(struct{ http.ResponseWriter }{httptest.NewRecorder()}, new(http.Request))
	assert.Equal(t, [2]bool{false, false}, [2]bool{flushes, hijacks})
}

func TestOuterMiddlewareSeesThePattern(t *testing.T) {
	m, _ := quota(t, engine.Rule{Name: "n", Limit: "9/s"})
	mux := http.NewServeMux()
	mux.Handle("GET /users/{id}/{rest...}", nothing)
	r := httptest.NewRequest(http.MethodGet, "/users/7/a/b", nil)
	m(m(mux)).ServeHTTP(httptest.NewRecorder(), r)
	assert.Equal(t, []string{"GET /users/{id}/{rest...}", "7", "a/b"}, []string{r.Pattern, r.PathValue("id"), r.PathValue("rest")})
	assert.False(t, weirhttp.ReportCost(r.Context(), 1))
}

func TestUploadedFilesAreRemoved(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	files := func() int {
		entries, err := os.ReadDir(dir)
		assert.NoError(t, err)
		return len(entries)
	}
	m, _ := quota(t, engine.Rule{Name: "n", Limit: "9/s"})
	server := httptest.NewServer(m(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		assert.NoError(t, r.ParseMultipartForm(1))
		assert.Equal(t, 1, files())
	})))
	defer server.Close()
	var body strings.Builder
	form := multipart.NewWriter(&body)
	part, err := form.CreateFormFile("f", "f")
	require.NoError(t, err)
	_, err = io.WriteString(part, "content")
	require.NoError(t, errors.Join(err, form.Close()))
	resp, err := http.Post(server.URL, form.FormDataContentType(), strings.NewReader(body.String()))
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	server.Close() // waits for the request to be finished
	assert.Zero(t, files())
}

func TestEscapesDoNotStepAroundARoute(t *testing.T) {
	m, _ := quota(t, engine.Rule{Name: "search", Limit: "0/s", Routes: []string{"/search"}})
	mux := http.NewServeMux()
	mux.Handle("/search/", nothing)
	mux.Handle("/books", nothing)
	open, guarded := serve(t, bare, mux.ServeHTTP), serve(t, m, mux.ServeHTTP)
	for _, path := range []string{"/search/..%2Fbooks", "/search/%2E%2E", "//search", "/a/../search"} {
		assert.Equal(t, 200, get(t, open+path).status, path)
		assert.Equal(t, 429, get(t, guarded+path).status, path)
	}
	assert.Equal(t, 200, get(t, guarded+"/books").status)
}

// downStore fails every decision.
type downStore struct{ fallback engine.Fallback }

func (s downStore) Do(_ context.Context, call *engine.Call) error {
	if call.Replicas, call.Fallback = 1, s.fallback; call.Op == engine.OpValidate {
		return nil
	}
	return errors.New("down")
}

func TestStoreOutageIsNotTheClientsFault(t *testing.T) {
	behind := func(fallback engine.Fallback, opts ...weirhttp.Option) http.Handler {
		e, err := engine.New(&engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": {{Name: "n", Limit: "1/h"}}}},
			engine.WithStore(downStore{fallback}), engine.WithErrorHandler(func(error) {}))
		require.NoError(t, err)
		return weirhttp.Quota(e, func(*http.Request) engine.Request { return engine.Request{} }, opts...)(nothing)
	}
	w := record(behind(engine.FallbackDeny, weirhttp.WithDenied(http.NotFoundHandler())))
	assert.Equal(t, 503, w.Code)
	assert.Equal(t, "1", w.Header().Get("Retry-After"))
	assert.JSONEq(t, `{"type":"https://iana.org/assignments/http-problem-types#temporary-reduced-capacity",
		"title":"Temporary reduced capacity","status":503}`, w.Body.String())

	local := behind(engine.FallbackLocal)
	assert.Equal(t, [2]int{200, 429}, [2]int{record(local).Code, record(local).Code})
}
