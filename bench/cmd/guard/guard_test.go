package main

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestJudgeFailsOnlyPastTheMargin(t *testing.T) {
	base := baseline{"a": 2, "b": 2}
	require.NoError(t, judge(io.Discard, []result{{name: "a", ratio: 1}, {name: "b", ratio: 2.5}}, base))
	err := judge(io.Discard, []result{{name: "a", ratio: 2.51}, {name: "b", ratio: 1}}, base)
	require.ErrorIs(t, err, errSlower)
	assert.EqualError(t, err, "slower than the baseline by over 25%: a")
}

func TestLoadOnTheMachineCancels(t *testing.T) {
	pairs := []pair{{20, 10}, {60, 30}, {900, 10}, {20, 900}, {40, 20}}
	assert.Equal(t, 2.0, summarize("", pairs).ratio)
}

func TestBaselineMustCoverEveryWorkload(t *testing.T) {
	_, err := load("baseline.json")
	require.NoError(t, err)

	partial := filepath.Join(t.TempDir(), "baseline.json")
	require.NoError(t, os.WriteFile(partial, []byte(`{"allow/1k": 1}`), 0o600))
	_, err = load(partial)
	assert.ErrorContains(t, err, "no ratio for allow/1M")
}

func TestWorkloadsTakeThePathThatTheyName(t *testing.T) {
	for _, w := range workloads() {
		w.keys = min(w.keys, 1000)
		_, err := w.measure(0)
		require.NoError(t, err, w.name)

		w.denied = !w.denied
		_, err = w.measure(0)
		assert.ErrorContains(t, err, "weir granted", w.name)
	}
}
