package engine_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

func TestRequestResultAndUsageAreComparable(t *testing.T) {
	for _, v := range []any{engine.Request{}, engine.Result{}, engine.Usage{}} {
		assert.True(t, reflect.TypeOf(v).Comparable(), "%T", v)
	}
}

func TestRequestsWithTheSameValuesAreEqual(t *testing.T) {
	base := acme(1).With("a", "1")
	want := base.With("b", "2").WithCost("a", 3)
	same := map[engine.Request]bool{want: true}
	assert.True(t, same[acme(1).WithCost("a", 3).With("b", "2").With("a", "1")])
	assert.True(t, same[want.With("a", "longer").WithCost("a", 9).With("a", "1").WithCost("a", 3)])
	for _, other := range []engine.Request{base, want.With("b", "3"), want.WithCost("a", 4), want.With("c", "2")} {
		assert.False(t, same[other])
	}
	assert.Equal(t, acme(1).With("a", "1"), base, "With changes only its copy")
}

func TestLabelsInAnyOrderMakeOneRequest(t *testing.T) {
	names, rng := []string{"", "a", "b", "c", "d", "e", "f", "g"}, rand.New(rand.NewPCG(1, 2))
	build := func() (r engine.Request) {
		for _, value := range []string{"old", "new "} {
			for _, i := range rng.Perm(len(names)) {
				r = r.With(names[i], value+names[i])
			}
		}
		return r
	}
	s := newScene(t, &engine.Policy{DefaultPlan: "p", Labels: names[1:], Plans: plans{"p": {
		{Name: "closed", Limit: "0/s", When: map[string][]string{"a": {"new a"}, "c": {"new c"}, "d": {"new d"}, "g": {"new g"}}},
	}}})
	for range 200 {
		require.Equal(t, build(), build())
		s.deny(build(), "closed", weir.Never)
	}
}

func TestABadRequestIsRefusedByEveryCall(t *testing.T) {
	full, long := acme(1), strings.Repeat("x", 4096)
	for i := range 8 {
		full = full.With(fmt.Sprint(i), long).WithCost(fmt.Sprint(i%4), 1)
	}
	s, ctx := newScene(t, onePlan(rule("n", "9/h"))), t.Context()
	s.allow(full.With("7", "replaced"))
	for cause, r := range map[string]engine.Request{
		"at most 8 labels":       full.With("ninth", ""),
		"at most 4 named costs":  full.WithCost("fifth", 1),
		`"ip" has 4097 bytes`:    acme(1).With("ip", long+"x").With("ip", "short"),
		`xx" has 4097 bytes`:     acme(1).With(long+"x", ""),
		`the cost "input" is -1`: acme(1).WithCost("input", -1).With("ip", ""),
	} {
		second := func(_ any, err error) error { return err }
		for call, err := range map[string]error{
			"Take": second(s.Take(ctx, r)), "Peek": second(s.Peek(ctx, r)), "Wait": second(s.Wait(ctx, r)),
			"Charge": second(s.Charge(ctx, r)), "Inspect": second(s.Inspect(ctx, r)),
			"Reset": s.Reset(ctx, r, "n"), "Credit": s.Credit(ctx, r, "n", 1),
			"PeekBatch": s.PeekBatch(ctx, []engine.Request{full, r}, make([]bool, 2)),
		} {
			require.ErrorIs(t, err, weir.ErrInvalid, call)
			require.ErrorContains(t, err, cause, call)
		}
	}
	s.left(8)
}
