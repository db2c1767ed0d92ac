package weirhttp_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/weirhttp"
)

func TestATotalPromisesNoReset(t *testing.T) {
	e, err := engine.New(&engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": {{Name: "b", Limit: "total 1"}}}})
	require.NoError(t, err)
	require.NoError(t, e.Credit(t.Context(), engine.Request{}, "b", 1))
	h := weirhttp.Quota(e, func(*http.Request) engine.Request { return engine.Request{} })(http.NotFoundHandler())
	for _, want := range []struct {
		status int
		field  string
	}{
		{http.StatusNotFound, `"b";a=1;r=1`},
		{http.StatusNotFound, `"b";a=0;r=0`},
		{http.StatusTooManyRequests, `"b";a=0;r=0`},
	} {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
		assert.Equal(t, want.status, w.Code)
		assert.Equal(t, `"b";q=2`, w.Header().Get("RateLimit-Policy"))
		assert.Equal(t, want.field, w.Header().Get("RateLimit"))
		assert.Empty(t, w.Header().Get("Retry-After"))
	}
}
