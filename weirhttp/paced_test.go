package weirhttp_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/weirhttp"
)

func TestAPacedDenialOffersNoUnits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, err := engine.New(&engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": {{Name: "b", Limit: "paced 240/day ahead=0s"}}}})
		require.NoError(t, err)
		h := weirhttp.Quota(e, func(*http.Request) engine.Request { return engine.Request{} })(http.NotFoundHandler())
		var w *httptest.ResponseRecorder
		for range 2 {
			w = httptest.NewRecorder()
			h.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
		}
		require.Equal(t, "360", w.Header().Get("Retry-After"))
		require.Equal(t, `"b";a=0;r=0;w=360;t=360`, w.Header().Get("RateLimit"))
	})
}
