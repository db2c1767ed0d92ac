package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestJudgeFailsOnlyPastTheMargin(t *testing.T) {
	// The second round is under load, and a turn stalls in each of the last two.
	base := []float64{100, 300, 100, 100, 9000}
	require.NoError(t, judge(io.Discard, []result{{"a", base, []float64{125, 375, 125, 9000, 125}}}))
	err := judge(io.Discard, []result{{"a", base, []float64{126, 378, 126, 9000, 126}}, {"b", base, base}})
	require.ErrorIs(t, err, errSlower)
	assert.EqualError(t, err, "slower than the base by over 25% in 1 of 2 benchmarks")
}

func TestJudgeReportsWhatTheBaseLacks(t *testing.T) {
	var out strings.Builder
	times := []float64{100}
	require.NoError(t, judge(&out, []result{{"old", times, times}, {"new", nil, times}}))
	assert.Contains(t, out.String(), "not in the base new")
	assert.ErrorContains(t, judge(io.Discard, []result{{"new", nil, times}}), "nothing was compared")
}

func TestFastestReadsOnlyTheNamedBenchmark(t *testing.T) {
	const out = "B/keys=1 \t 9\t 52.5 ns/op\t 1.000 granted\nB/keys=1 \t 9\t 41.5 ns/op\nB/keys=1K \t 9\t 7 ns/op\nPASS\n"
	ns, err := fastest(out, "B/keys=1")
	require.NoError(t, err)
	assert.Equal(t, 41.5, ns)
	_, err = fastest(out, "B/keys=1M")
	assert.ErrorIs(t, err, errMissing)
}
