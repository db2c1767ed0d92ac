package fair

import (
	"math"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATagSetIsOneCacheLine(t *testing.T) { assert.EqualValues(t, 64, unsafe.Sizeof(tagSet{})) }

func TestBucketRuleJudges(t *testing.T) {
	r := newBucketRule(600, time.Second, 600, 2) // the bands are from 0 to 100, and from 200 to 300
	unit := r.virtual(1)
	for _, c := range []struct {
		name              string
		class             int
		weight            int64
		lead, left, raise int64
		denied            bool
	}{
		{name: "a tag at lo empties the bucket"},
		{name: "half way up, at half the band", lead: 8, left: 50},
		{name: "and a unit short of that", lead: 8, left: 49, denied: true},
		{name: "a later class at its band", class: 1, left: 200},
		{name: "and under it", class: 1, left: 199, denied: true},
		{name: "spare units raise hi", lead: 26, left: 110, raise: 10},
		{name: "too few do not", lead: 26, left: 109, denied: true},
		{name: "a weight needs more of them", weight: 2, lead: 26, left: 119, denied: true},
		{name: "hi creeps up while a later class is served", lead: 1616, left: 250, raise: 800, denied: true},
		{name: "a full bucket serves any tag", class: 1, lead: 1616, left: 599, raise: 1600},
	} {
		raise, wait := r.judge(Who{Class: c.class, Weight: max(c.weight, 1)}, c.lead*unit, 16*unit, 1, c.left)
		assert.Equal(t, c.raise*unit, raise, c.name)
		assert.Equal(t, c.denied, wait > 0, c.name)
	}
}

func TestBucketsOfExtremeSizesDenyADebtorAlone(t *testing.T) {
	for _, b := range []*Bucket{
		NewBucket(1, 24*time.Hour, 10, 1), NewBucket(1e10, time.Second, 1<<59, 8), NewBucket(1e10, time.Second, 10, 1), NewBucket(0, time.Second, 0, 2),
	} {
		debtor, other := Who{Tenant: 1, Weight: MaxWeight}, Who{Tenant: 2, Weight: 1}
		for range 3 {
			b.Charge(debtor, math.MaxInt64)
		}
		for _, now := range []int64{0, 1e18} {
			assert.Positive(t, b.Admit(debtor, 1, b.rule.band, now, Spend))
			assert.Zero(t, b.Admit(other, 1, 0, now, Pass))
		}
	}
}

func TestAnOldTagNeverComesRoundAgain(t *testing.T) {
	b := NewBucket(1<<30, time.Second, 1<<30, 1)
	away, busy := Who{Tenant: 1, Weight: 1}, Who{Tenant: 2, Weight: 1}
	b.Charge(away, 1000)
	require.False(t, b.OwedMost(away))
	wraps := 0
	for now := int64(time.Hour); wraps < 2; now += int64(time.Hour) {
		before := b.classes[0].lo.Load()
		require.Zero(t, b.Admit(busy, 1, 1<<30-1, now, Spend))
		if b.classes[0].lo.Load() < before {
			wraps++
		}
		b.Charge(busy, 1000)
		require.True(t, b.OwedMost(away))
		require.False(t, b.OwedMost(busy))
	}
}

func TestNewTenantsDoNotPushOutAHighTag(t *testing.T) {
	b := NewBucket(100, time.Second, 100, 2)
	flooder, modest := Who{Tenant: 1, Class: 1, Weight: 1}, Who{Tenant: 1, Weight: 1}
	b.Charge(flooder, 50)
	b.Charge(modest, 1)
	for id := range uint32(10000) {
		b.Charge(Who{Tenant: 2 + id, Class: 1, Weight: 1}, 2)
	}
	assert.Equal(t, b.rule.virtual(50), leadOf(b.classes[1].find(1), 0))
	assert.Equal(t, b.rule.virtual(1), leadOf(b.classes[0].find(1), 0))
	assert.Len(t, *b.classes[1].tags.Load(), leastSets)
}
