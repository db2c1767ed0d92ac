package engine_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

func TestPeekBatchDeniesSpentTenantsThatFollowSweptOnes(t *testing.T) {
	s := newScene(t, onePlan(rule("day", "calendar 1/day")))
	tenant := func(kind string, i int) engine.Request { return engine.Request{Tenant: kind + strconv.Itoa(1000+i)} }
	const swept, spent = 32, 96
	var batch []engine.Request
	for i := range swept {
		batch = append(batch, tenant("a", i))
		s.allow(tenant("a", i))
	}
	// These keep the arrays of the swept tenants, and so their dead records, in place.
	for _, wait := range []time.Duration{0, day + time.Hour} {
		s.pass(wait)
		for i := range 4000 {
			s.allow(tenant("b", i))
		}
	}
	for range 5000 {
		s.pass(30 * time.Millisecond)
		s.peek(tenant("b", 0))
	}
	for i := range spent {
		batch = append(batch, tenant("b", i))
	}

	ok := make([]bool, len(batch))
	require.NoError(t, s.PeekBatch(t.Context(), batch, ok))
	for i, r := range batch {
		require.Equal(t, i < swept, ok[i], r.Tenant)
	}
}
