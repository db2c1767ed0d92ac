package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// target is a figure and the bound that it should meet.
type target struct {
	what   string
	got    float64
	atMost bool
	bound  float64
	unit   string
}

func (r *results) targets() []target {
	const (
		window  = "Algorithm/alg=sliding-window/keys=1M/key=16B/dist=uniform/path=grant"
		spread  = "Parallel/keys=1M/key=16B/dist=uniform/path=grant"
		hot     = "Parallel/keys=1/key=16B/dist=uniform/path=deny"
		single  = "Single/path=grant"
		atLeast = false
		atMost  = true
	)
	small, large, long := keyed("1K", "16B"), keyed("1M", "16B"), keyed("1M", "36B")
	versus := func(what, work, impl string, bound float64) target {
		return target{what + ", against " + r.fastestPeer(work), r.speedup(work, impl), atLeast, bound, "x"}
	}
	scaling := func(work string) float64 { return r.ns(onCPUs(work, 1), "weir") / r.ns(onCPUs(work, 2), "weir") }
	return []target{
		versus("Allow, 1,000 keys", small, "weir", 1.8),
		versus("Allow, 1,000 keys, coarse clock", small, "weir-coarse", 4),
		versus("AllowBatch, 1,000 keys", small, "weir-batch", 4),
		versus("Allow, 1M 16-byte keys", large, "weir", 2),
		{"Allow, 1M 16-byte keys, time over the floor's", r.ns(large, "weir") / r.ns(large, "floor"), atMost, 1.3, "x"},
		versus("AllowBatch, 1M 16-byte keys", large, "weir-batch", 7),
		versus("Allow, 1M 36-byte keys", long, "weir", 1.8),
		versus("AllowBatch, 1M 36-byte keys", long, "weir-batch", 5),
		{"Two goroutines against one, 1M keys", scaling(spread), atLeast, 1.8, "x"},
		{"Two goroutines against one, one denied key", scaling(hot), atLeast, 1.8, "x"},
		{"Sliding window, 1M keys, against httprate", r.ns(window, "httprate") / r.ns(window, "weir"), atLeast, 1, "x"},
		{"Single, against x/time/rate", r.ns(single, "xrate") / r.ns(single, "weir"), atLeast, 2, "x"},
		{"Bytes a key, 16-byte keys", r.median(large, "weir", "B/key"), atMost, 60, " B"},
		{"Bytes a key, 36-byte keys", r.median(long, "weir", "B/key"), atMost, 110, " B"},
		{"Bytes a key, sliding window", r.median(window, "weir", "B/key"), atMost, 200, " B"},
		{"Added to a collection by 10M keys", r.median(keyed("10M", "16B"), "weir", "gc-ms"), atMost, 10, " ms"},
	}
}

func (t target) row() string {
	side, met := "at least", t.got >= t.bound
	if t.atMost {
		side, met = "at most", t.got <= t.bound
	}
	verdict := "**no**"
	if met {
		verdict = "yes"
	}
	return fmt.Sprintf("| %s | %.2f%s | %s %g%s | %s |\n", t.what, t.got, t.unit, side, t.bound, t.unit, verdict)
}

func figure(format string, v float64) string {
	if math.IsNaN(v) {
		return "-"
	}
	return fmt.Sprintf(format, v)
}

// markdown gives the targets that the input measures, then a table for each workload.
func (r *results) markdown() string {
	var b strings.Builder
	fmt.Fprintf(&b, "Medians, on %s.\n\n## Targets\n\n| Figure | Measured | Target | Met |\n| --- | ---: | --- | --- |\n", r.cpu)
	for _, t := range r.targets() {
		if !math.IsNaN(t.got) {
			b.WriteString(t.row())
		}
	}
	for _, work := range r.works {
		fmt.Fprintf(&b, "\n## %s\n\n", strings.ReplaceAll(work, "/", " "))
		b.WriteString("| Implementation | ns a key | Range | Runs | Against the fastest exact peer | Granted | Bytes a key | Added GC, ms |\n")
		b.WriteString("| --- |" + strings.Repeat(" ---: |", 7) + "\n")
		for _, impl := range r.impls[work] {
			times := r.samples[cell{work, impl, nsPerOp}]
			if len(times) == 0 {
				continue
			}
			fmt.Fprintf(&b, "| %s | %.1f | %.0f to %.0f | %d | %s | %s | %s | %s |\n",
				impl, r.ns(work, impl), slices.Min(times), slices.Max(times), len(times),
				figure("%.2fx", r.speedup(work, impl)), figure("%.0f%%", 100*r.median(work, impl, "granted")),
				figure("%.0f", r.median(work, impl, "B/key")), figure("%.1f", r.median(work, impl, "gc-ms")))
		}
	}
	return b.String()
}
