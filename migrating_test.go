package weir_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weir/weir"
)

// The times are those at which nginx serves six requests at once, at rate=2r/s.
func TestEquivalentsOfLimitReq(t *testing.T) {
	for _, tc := range []struct {
		nginx   string
		limit   weir.Limit
		maxWait time.Duration
		served  []time.Duration
	}{
		{"no burst", weir.TokenBucket(2, sec, 1), 0, []time.Duration{0}},
		{"burst=3 nodelay", weir.TokenBucket(2, sec, 4), 0, []time.Duration{0, 0, 0, 0}},
		{"burst=3", weir.LeakyBucket(2, sec, 4), weir.Never, []time.Duration{0, 500 * ms, sec, 1500 * ms}},
		{"burst=3 delay=1", weir.TokenBucket(2, sec, 2), sec, []time.Duration{0, 0, 500 * ms, sec}},
	} {
		l, _ := newKeyed[string](t, tc.limit)
		var served []time.Duration
		for range 6 {
			if d := l.Reserve("client", 1, tc.maxWait); d.Allowed {
				served = append(served, d.Delay)
			}
		}
		assert.Equal(t, tc.served, served, tc.nginx)
	}
}
