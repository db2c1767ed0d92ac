package weirgrpc_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weir/weir"
	"github.com/weir/weir/contrib/weirgrpc"
	"github.com/weir/weir/engine"
)

func TestPushbackNeverOutlastsTheDeadline(t *testing.T) {
	for _, tc := range []struct {
		wait, deadline time.Duration
		config, want   string
	}{
		{time.Hour, 5 * time.Second, retryPolicy, "-1"},
		{time.Hour, 2 * time.Hour, "{}", "3600000"},
		{30 * 24 * time.Hour, 60 * 24 * time.Hour, "{}", "-1"},
	} {
		l := limiter(t, weir.FixedWindow(1, tc.wait), weir.WithClock(new(clock)))
		client := new(service).connect(t, tc.config, grpc.UnaryInterceptor(weirgrpc.UnaryLimit(l, caller)))
		ctx, cancel := context.WithTimeout(t.Context(), tc.deadline)
		_, err := client.EmptyCall(t.Context(), nil)
		require.NoError(t, err)
		var trailer metadata.MD
		_, err = client.EmptyCall(ctx, nil, grpc.Trailer(&trailer))
		cancel()
		assert.Equal(t, codes.ResourceExhausted, status.Code(err), tc)
		assert.Equal(t, []string{tc.want}, trailer.Get("grpc-retry-pushback-ms"), tc)
	}
}

func TestStackedLimitsReportTheTighter(t *testing.T) {
	limit := func(l weir.Limit) grpc.UnaryServerInterceptor {
		return weirgrpc.UnaryLimit(limiter(t, l, weir.WithClock(new(clock))), caller)
	}
	five, hundred := weir.FixedWindow(5, time.Minute), weir.FixedWindow(100, time.Minute)
	for _, tc := range []struct {
		outer, inner grpc.UnaryServerInterceptor
		want         string
	}{
		{limit(five), limit(hundred), "4"},
		{limit(hundred), limit(five), "4"},
		{limit(five), weirgrpc.UnaryQuota(newEngine(t), request), "4"},
		{limit(five), limit(weir.LeakyBucket(50, time.Second, 50)), "0"},
	} {
		var trailer metadata.MD
		_, err := new(service).connect(t, "{}", grpc.ChainUnaryInterceptor(tc.outer, tc.inner)).EmptyCall(t.Context(), nil, grpc.Trailer(&trailer))
		require.NoError(t, err)
		assert.Equal(t, []string{tc.want}, trailer.Get("x-ratelimit-remaining"))
	}
}

// downStore fails every decision.
type downStore struct{ fallback engine.Fallback }

func (s downStore) Do(_ context.Context, call *engine.Call) error {
	if call.Replicas, call.Fallback = 1, s.fallback; call.Op == engine.OpValidate {
		return nil
	}
	return errors.New("down")
}

func TestStoreOutageIsUnavailable(t *testing.T) {
	for fallback, want := range map[engine.Fallback][]codes.Code{
		engine.FallbackDeny:  {codes.Unavailable},
		engine.FallbackLocal: {codes.OK, codes.ResourceExhausted},
	} {
		e, err := engine.New(&engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": {{Name: "n", Limit: "1/h"}}}},
			engine.WithStore(downStore{fallback}), engine.WithErrorHandler(func(error) {}))
		require.NoError(t, err)
		client := new(service).connect(t, "{}", grpc.UnaryInterceptor(weirgrpc.UnaryQuota(e, request)))
		var trailer metadata.MD
		for _, code := range want {
			_, err = client.EmptyCall(t.Context(), nil, grpc.Trailer(&trailer))
			assert.Equal(t, code, status.Code(err))
		}
		assert.Len(t, trailer.Get("grpc-retry-pushback-ms"), 1)
	}
}
