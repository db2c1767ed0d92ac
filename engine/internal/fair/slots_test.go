package fair

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestHoldingsTellApartTenantsThatShareOneCounter(t *testing.T) {
	var h holdings
	h.add(Who{Tenant: 1<<16 | 7}, 90, 0)
	assert.EqualValues(t, 90, h.ofTenant(1<<16|7))
	assert.Zero(t, h.ofTenant(2<<16|7))
	assert.Zero(t, h.ofTenant(1<<16|8))
}

func TestHoldingsNeverGoBelowZero(t *testing.T) {
	var h holdings
	h.add(Who{}, -1, 0)
	h.add(Who{}, 1, 0)
	assert.EqualValues(t, 1, h.ofTenant(0))
}

func TestTheGainMovesBothWaysAtAnyLimit(t *testing.T) {
	for _, limit := range []int64{1, 2, 8, 100, 1e6, math.MaxInt64} {
		r := newSlotRule(limit)
		lowest, highest := r.bound(1), r.bound(0)
		assert.Greater(t, r.adjust(lowest, r.limit+1), lowest, limit)
		assert.Less(t, r.adjust(highest, 0), highest, limit)
		assert.Equal(t, lowest, r.adjust(lowest, 0), limit)
		assert.Equal(t, highest, r.adjust(highest, r.limit+1), limit)
		assert.True(t, r.admits(0, 1, 1, lowest), limit)
	}
}
