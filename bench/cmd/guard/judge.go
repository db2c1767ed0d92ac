package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
)

// margin is the share by which the working tree may be slower than the base.
const margin = 0.25

var errSlower = errors.New("slower than the base")

// result holds a benchmark's nanoseconds in each round. base is empty if the base lacks it.
type result struct {
	name       string
	base, tree []float64
}

// judge prints a table, and returns errSlower if the median of a benchmark's ratios is
// past the margin. Load on both turns of a round cancels, and a stall in one is outvoted.
func judge(out io.Writer, results []result) error {
	table := fmt.Sprintf("%8s %8s %7s\n", "base ns", "tree ns", "change")
	compared, slower := 0, 0
	for _, r := range results {
		if len(r.base) == 0 {
			table += fmt.Sprintf("%8s %8.1f %-15s %s\n", "-", median(r.tree), "not in the base", r.name)
			continue
		}
		compared++
		ratios := make([]float64, len(r.base))
		for i := range ratios {
			ratios[i] = r.tree[i] / r.base[i]
		}
		change, verdict := median(ratios)-1, "ok"
		if change > margin {
			slower, verdict = slower+1, "SLOWER"
		}
		table += fmt.Sprintf("%8.1f %8.1f %+6.0f%% %-7s %s\n", median(r.base), median(r.tree), 100*change, verdict, r.name)
	}
	_, err := io.WriteString(out, table)
	switch {
	case compared == 0:
		return errors.New("the base has none of the benchmarks, so nothing was compared")
	case slower > 0:
		return fmt.Errorf("%w by over %.0f%% in %d of %d benchmarks", errSlower, 100*margin, slower, compared)
	}
	return err
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
