package envoy

import (
	"context"
	"strings"
	"testing"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/redistest"
)

func planOf(rules ...engine.Rule) *engine.Policy {
	return &engine.Policy{DefaultPlan: "p", Labels: []string{"ip"}, Plans: map[string][]engine.Rule{"p": rules}}
}

func TestPolicyReadsEntries(t *testing.T) {
	s := ForPolicy(newEngine(t, planOf(engine.Rule{Name: "n", Limit: "fixed-window 5/m", Per: "subject,ip", Routes: []string{"POST /a"}, Weighted: true})))
	const post = " route=/a?q method=POST"
	play(t, s,
		"tenant=t +2"+post+" -> ok 3", "tenant=t +0"+post+" -> ok 3", "tenant=t other=1"+post+" -> ok 2",
		"tenant=u"+post+" -> ok 4", "tenant=t subject=s"+post+" -> ok 4", "tenant=t ip=1"+post+" -> ok 4",
		"tenant=t route=/a method=GET -> ok -", "tenant=t route=/b method=POST -> ok -",
		"tenant=v +18446744073709551615"+post+" -> no 0!",
		"subject="+strings.Repeat("x", maxValue)+post+" -> ok 4", "subject="+strings.Repeat("x", maxValue+1)+post+" -> no -!")
}

func TestPolicyTakesAllOrNone(t *testing.T) {
	for _, store := range []string{"memory", "redis"} {
		t.Run(store, func(t *testing.T) {
			var opts []engine.Option
			if store == "redis" {
				opts = append(opts, onRedis(t, redistest.Start(t).Addr))
			}
			s := ForPolicy(newEngine(t, planOf(engine.Rule{Name: "n", Limit: "fixed-window 2/m"}, engine.Rule{Name: "busy", Limit: "in-flight 1"}), opts...))
			play(t, s, "tenant=a; tenant=a -> ok 0 0", "tenant=b; tenant=a; tenant=c -> no 0 0! 0")
			for _, req := range []*request{call("tenant=b; 1= 2= 3= 4= 5= 6= 7= 8= 9="), call(strings.Repeat("tenant=b;", 256))} {
				_, err := s.ShouldRateLimit(t.Context(), req)
				assert.Equal(t, codes.InvalidArgument, status.Code(err))
			}
			play(t, s, "tenant=b; tenant=b; tenant=c; tenant=c -> ok 0 0 0 0", "tenant=b -> no 0!")
		})
	}
}

func TestPolicyStatus(t *testing.T) {
	for text, want := range map[string]string{"fixed-window 1/m": "MINUTE", "calendar 1/month": "MONTH", "calendar 1/week": "WEEK", "fixed-window 1/5m": "UNKNOWN"} {
		l := ask(t, ForPolicy(newEngine(t, planOf(engine.Rule{Name: "n", Limit: text}))), "tenant=a").Statuses[0].CurrentLimit
		assert.Equal(t, []any{"n", uint32(1), want}, []any{l.Name, l.RequestsPerUnit, l.Unit.String()})
	}
	s := ForPolicy(newEngine(t, planOf(engine.Rule{Name: "n", Limit: "fixed-window 1/m"})))
	assert.Empty(t, headersOf(ask(t, s, "tenant=a")))
	resp, err := dial(t, s).ShouldRateLimit(t.Context(), call("tenant=a"))
	require.NoError(t, err)
	assert.Equal(t, []string{"RateLimit-Limit=1", "RateLimit-Remaining=0", "RateLimit-Reset=60", "Retry-After=60"}, headersOf(resp))
}

type idle struct {
	rlsv3.UnimplementedRateLimitServiceServer
}

func (idle) ShouldRateLimit(context.Context, *request) (*response, error) {
	return &response{OverallCode: codeOK}, nil
}

func BenchmarkGRPC(b *testing.B) {
	e, err := engine.New(planOf(engine.Rule{Name: "n", Limit: "1000000000/s"}))
	require.NoError(b, err)
	for name, s := range map[string]rlsv3.RateLimitServiceServer{"idle": idle{}, "policy": ForPolicy(e)} {
		b.Run("handler="+name, func(b *testing.B) {
			client, req := dial(b, s), call("tenant=a route=/b")
			b.SetParallelism(16)
			b.ReportAllocs()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					if resp, err := client.ShouldRateLimit(b.Context(), req); resp.GetOverallCode() != codeOK {
						b.Error("not granted:", err)
						return
					}
				}
			})
		})
	}
}
