package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTallyCatchesAnExcess(t *testing.T) {
	for _, s := range subjects() {
		counts := make(tally, 100)
		for range high + 2 {
			counts.add(5*tick, 5*tick)
		}
		peak, bound := counts.peak(s.limit(high))
		require.Greater(t, peak, bound, s.limit(high))
	}
}
