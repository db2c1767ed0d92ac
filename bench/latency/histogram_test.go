package latency_test

import (
	"fmt"
	"math"
	"math/bits"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// precision is the number of leading bits of a duration that a histogram keeps.
const precision = 7

// histogram counts durations without allocating. Its percentiles are up to 1/64
// too high, and never too low.
type histogram struct {
	counts [64 << precision]int64
	total  int64
	max    time.Duration
}

func (h *histogram) add(d time.Duration) {
	shift := max(bits.Len64(uint64(d))-precision, 0)
	h.counts[shift<<precision|int(d>>shift)]++
	h.total++
	h.max = max(h.max, d)
}

func (h *histogram) percentile(p float64) time.Duration {
	rank := int64(math.Ceil(p * float64(h.total) / 100))
	for i, count := range &h.counts {
		if rank -= count; rank <= 0 {
			shift, leading := i>>precision, time.Duration(i%(1<<precision))
			return min((leading+1)<<shift-1, h.max)
		}
	}
	return h.max
}

func (h *histogram) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for _, p := range []float64{50, 99, 99.9, 99.99} {
		b.ReportMetric(float64(h.percentile(p)), fmt.Sprintf("p%v-ns", p))
	}
	b.ReportMetric(float64(h.max), "max-ns")
	b.ReportMetric(float64(h.total), "calls")
}

func TestHistogramPercentiles(t *testing.T) {
	var h histogram
	for d := range time.Duration(1_000_000) {
		h.add(d + 1)
	}
	h.add(time.Hour)
	for p, want := range map[float64]time.Duration{0.005: 51, 50: 500_001, 99: 990_001, 99.99: 999_901, 100: time.Hour} {
		assert.GreaterOrEqual(t, h.percentile(p), want, "p%v", p)
		assert.LessOrEqual(t, h.percentile(p), want+want/64, "p%v", p)
	}
}
