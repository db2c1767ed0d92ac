package adapters

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/weir/weir"
	"github.com/weir/weir/contrib/weirconnect"
	"github.com/weir/weir/contrib/weirgin"
	"github.com/weir/weir/contrib/weirgrpc"
	"github.com/weir/weir/contrib/weirserver/internal/api"
	"github.com/weir/weir/contrib/weirserver/internal/envoy"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/weirhttp"
)

// answer is what a client is told. It has a key for each thing that its protocol can say, whose
// value is empty if that was not sent. Times are in seconds from now.
type answer map[string]string

// target is what an adapter stands in front of: a limiter, or else an engine.
type target struct {
	limiter *weir.Limiter[string]
	engine  *engine.Engine
	request engine.Request
	handle  func(context.Context) // the middleware's handler
}

type adapter struct {
	name string
	call func(*testing.T, target) answer
	// These are nil for the server, which has no handler and takes no limiter.
	reportCost      func(context.Context, int64) bool
	reportNamedCost func(context.Context, string, int64) bool
}

var adapters = []adapter{
	{"weirhttp", callHTTP, weirhttp.ReportCost, weirhttp.ReportNamedCost},
	{"gin", callGin, weirhttp.ReportCost, weirhttp.ReportNamedCost},
	{"grpc", callGRPC, weirgrpc.ReportCost, weirgrpc.ReportNamedCost},
	{"connect", callConnect, weirconnect.ReportCost, weirconnect.ReportNamedCost},
	{name: "take", call: callTake},
	{name: "auth", call: callAuth},
	{name: "envoy", call: callEnvoy},
}

func serve(h http.Handler, r *http.Request) (*httptest.ResponseRecorder, answer) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w, answer{
		"status": strconv.Itoa(w.Code), "retry": w.Header().Get("Retry-After"),
		"field": w.Header().Get("RateLimit"),
	}
}

func serveMiddleware(t *testing.T, h http.Handler) answer {
	w, a := serve(h, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
	a["quota"] = w.Header().Get("X-RateLimit-Limit")
	a["available"] = w.Header().Get("X-RateLimit-Remaining")
	a["reset"] = ""
	if text := w.Header().Get("X-RateLimit-Reset"); text != "" {
		reset, err := strconv.ParseInt(text, 10, 64)
		require.NoError(t, err)
		a["reset"] = fmt.Sprint(reset - time.Now().Unix())
	}
	return a
}

func callHTTP(t *testing.T, to target) answer {
	m := weirhttp.Quota(to.engine, func(*http.Request) engine.Request { return to.request }, weirhttp.WithXRateLimit())
	if to.limiter != nil {
		m = weirhttp.Limit(to.limiter, func(*http.Request) string { return to.request.Tenant }, weirhttp.WithXRateLimit())
	}
	return serveMiddleware(t, m(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { to.handle(r.Context()) })))
}

func callGin(t *testing.T, to target) answer {
	m := weirgin.Quota(to.engine, func(*gin.Context) engine.Request { return to.request }, weirhttp.WithXRateLimit())
	if to.limiter != nil {
		m = weirgin.Limit(to.limiter, func(*gin.Context) string { return to.request.Tenant }, weirhttp.WithXRateLimit())
	}
	gin.SetMode(gin.TestMode)
	router := gin.New()
	router.GET("/", m, func(c *gin.Context) { to.handle(c.Request.Context()) })
	return serveMiddleware(t, router)
}

// rpcAnswer reads what gRPC and connect have in common.
func rpcAnswer(t *testing.T, code codes.Code, pushback string) answer {
	statuses := map[codes.Code]string{codes.OK: "200", codes.ResourceExhausted: "429", codes.Unavailable: "503"}
	a := answer{"status": statuses[code], "retry": ""}
	if pushback != "" && pushback != "-1" {
		ms, err := strconv.Atoi(pushback)
		require.NoError(t, err)
		a["retry"] = strconv.Itoa((ms + 999) / 1000)
	}
	return a
}

type trailerRecorder struct {
	grpc.ServerTransportStream
	trailer metadata.MD
}

func (r *trailerRecorder) SetTrailer(md metadata.MD) error {
	r.trailer = metadata.Join(r.trailer, md)
	return nil
}

func callGRPC(t *testing.T, to target) answer {
	m := weirgrpc.UnaryQuota(to.engine, func(context.Context, string) engine.Request { return to.request })
	if to.limiter != nil {
		m = weirgrpc.UnaryLimit(to.limiter, func(context.Context, string) string { return to.request.Tenant })
	}
	stream := new(trailerRecorder)
	ctx := grpc.NewContextWithServerTransportStream(t.Context(), stream)
	_, err := m(ctx, nil, new(grpc.UnaryServerInfo), func(ctx context.Context, req any) (any, error) {
		to.handle(ctx)
		return req, nil
	})
	trailer := func(key string) string { return strings.Join(stream.trailer.Get(key), ",") }
	a := rpcAnswer(t, status.Code(err), trailer("grpc-retry-pushback-ms"))
	a["quota"] = trailer("x-ratelimit-limit")
	a["available"] = trailer("x-ratelimit-remaining")
	a["reset"] = trailer("x-ratelimit-reset")
	return a
}

func callConnect(t *testing.T, to target) answer {
	m := weirconnect.Quota(to.engine, func(context.Context, weirconnect.Call) engine.Request { return to.request })
	if to.limiter != nil {
		m = weirconnect.Limit(to.limiter, func(context.Context, weirconnect.Call) string { return to.request.Tenant })
	}
	_, err := m.WrapUnary(func(ctx context.Context, _ connect.AnyRequest) (connect.AnyResponse, error) {
		to.handle(ctx)
		return connect.NewResponse(new(emptypb.Empty)), nil
	})(t.Context(), connect.NewRequest(new(emptypb.Empty)))
	refusal, ok := errors.AsType[*connect.Error](err)
	if !ok {
		require.NoError(t, err)
		return rpcAnswer(t, codes.OK, "")
	}
	a := rpcAnswer(t, codes.Code(refusal.Code()), refusal.Meta().Get("Grpc-Retry-Pushback-Ms"))
	require.Equal(t, a["retry"], refusal.Meta().Get("Retry-After"))
	return a
}

func callTake(t *testing.T, to target) answer {
	server := api.New(to.engine, api.Config{})
	body := strings.NewReader(fmt.Sprintf(`{"tenant":%q,"cost":%d}`, to.request.Tenant, to.request.Cost))
	w, a := serve(server.Decisions(), httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/v1/take", body))
	var reply struct {
		Reason           string
		Quota, Available json.Number
	}
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &reply))
	a["reason"] = reply.Reason
	if a["field"] != "" {
		a["quota"] = reply.Quota.String()
		a["available"] = reply.Available.String()
	}
	return a
}

func callAuth(t *testing.T, to target) answer {
	r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/v1/auth", nil)
	r.Header.Set("Tenant", to.request.Tenant)
	proxy := netip.PrefixFrom(netip.MustParseAddrPort(r.RemoteAddr).Addr(), 32)
	server := api.New(to.engine, api.Config{Trusted: []netip.Prefix{proxy}, TenantHeader: "Tenant"})
	_, a := serve(server.Auth(), r)
	return a
}

// callEnvoy gives no status: the protocol has one code for every denial.
func callEnvoy(t *testing.T, to target) answer {
	resp, err := envoy.ForPolicy(to.engine).ShouldRateLimit(t.Context(), &rlsv3.RateLimitRequest{
		HitsAddend:  uint32(to.request.Cost),
		Descriptors: []*commonv3.RateLimitDescriptor{{Entries: []*commonv3.RateLimitDescriptor_Entry{{Key: "tenant", Value: to.request.Tenant}}}},
	})
	require.NoError(t, err)
	a := answer{"allowed": fmt.Sprint(resp.GetOverallCode() == rlsv3.RateLimitResponse_OK), "retry": "", "quota": "", "available": ""}
	for _, h := range resp.GetResponseHeadersToAdd() {
		if h.GetKey() == "Retry-After" {
			a["retry"] = h.GetValue()
		}
	}
	if st := resp.GetStatuses()[0]; st.GetCurrentLimit() != nil {
		a["quota"] = fmt.Sprint(st.GetCurrentLimit().GetRequestsPerUnit())
		a["available"] = fmt.Sprint(st.GetLimitRemaining())
		// Its duration cannot be "never".
		if a["allowed"] == "true" || a["retry"] != "" {
			a["reset"] = fmt.Sprint(st.GetDurationUntilReset().GetSeconds())
		}
	}
	return a
}
