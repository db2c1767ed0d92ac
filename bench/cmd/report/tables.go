package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// target is a figure and the bound that it should meet.
type target struct {
	what  string
	got   float64
	side  string // atLeast, atMost, or "" for a figure with no bound
	bound float64
	unit  string
}

const (
	atLeast = "at least"
	atMost  = "at most"

	// purego ends the name of an implementation that was built with that tag.
	purego = "+purego"
)

// targets returns the figures of one build of weir: "" or purego.
func (r *results) targets(build string) []target {
	const (
		smallWindow = "Algorithm/alg=sliding-window-of-1M/keys=1K/key=16B/dist=uniform/path=grant"
		largeWindow = "Algorithm/alg=sliding-window/keys=1M/key=16B/dist=uniform/path=grant"
		refilled    = "Refilled/keys=1K/key=16B/dist=uniform/path=grant"
		newKeys     = "NewKeys/keys=1M/key=16B/path=new"
		spread      = "Parallel/keys=1M/key=16B/dist=uniform/path=grant"
		ownKeys     = "ParallelOwnKeys/keys=1K-each"
		snapshot    = "Snapshot/tenants=1000000/plan=default"
		plan        = "Engine/tenants=1K/plan="
		largePlan   = "Engine/tenants=1M/plan=tenant"
	)
	small, large := keyed("1K", "16B"), keyed("1M", "16B")
	ns := func(work, impl string) float64 { return r.ns(work, impl+build) }
	ratio := func(what string, got, bound float64) target {
		if bound == 0 {
			return target{what: what, got: got, unit: "x"}
		}
		return target{what, got, atLeast, bound, "x"}
	}
	versus := func(what, peersWork string, ours, bound float64) target {
		peer := r.fastestPeer(peersWork)
		return ratio(what+", against "+peer, r.ns(peersWork, peer)/ours, bound)
	}
	middleware := func(what, impl, path string) target {
		work := "Middleware/path=" + path
		return ratio(what+", against httprate", r.ns(work, "httprate")/ns(work, impl), 1.5)
	}
	scaling := func(what, work, impl string, bound float64) target {
		return ratio("Two goroutines against one, "+what, ns(onCPUs(work, 1), impl)/ns(onCPUs(work, 2), impl), bound)
	}
	// The runtime and the benchmark make a few of their own, which the rounding hides.
	noAllocations := func(what, work string) target {
		return target{what + ", allocations in 1,000 calls", math.Round(1000 * r.median(work, "weir"+build, "allocs/call")), atMost, 0, ""}
	}
	bytes := func(what, work string, bound float64) target {
		return target{"Bytes a key, " + what, math.Round(r.median(work, "weir"+build, "B/key")), atMost, bound, " B"}
	}
	return []target{
		versus("Allow, 1,000 keys", small, ns(small, "weir"), 4),
		versus("Take, 1,000 keys", small, ns(small, "weir-take"), 2.5),
		versus("Sliding window, 1,000 keys", small, ns(smallWindow, "weir"), 2.5),
		versus("AllowBatch, 1,000 keys", small, ns(small, "weir-batch"), 6),
		{"Keys that refill, time over busy keys'", ns(refilled, "weir") / ns(small, "weir"), atMost, 1.15, "x"},
		noAllocations("Keys that refill", refilled),

		versus("Three limits, 1,000 tenants", plan+"tenant", ns(plan+"tenant", "weir"), 2.8),
		versus("Denied by the last, a calendar", plan+"spent", ns(plan+"spent", "weir"), 2.8),
		versus("Denied by the first, a bucket", plan+"drained", ns(plan+"drained", "weir"), 2.8),
		versus("A global, a tenant's and a subject's", plan+"tenant", ns(plan+"nested", "weir"), 1.8),
		versus("Two labels", plan+"tenant", ns(plan+"labels", "weir"), 1.2),
		noAllocations("Two labels", plan+"labels"),
		versus("The four limits of examples/policy.yaml", plan+"tenant", ns(plan+"example", "weir"), 0),

		versus("Allow, 1M keys", large, ns(large, "weir"), 4),
		versus("AllowBatch, 1M keys", large, ns(large, "weir-batch"), 0),
		versus("Three limits, 1M tenants", largePlan, ns(largePlan, "weir"), 8),
		ratio("Sliding window, 1M keys, against httprate", r.ns(largeWindow, "httprate")/ns(largeWindow, "weir"), 2),
		versus("A million new keys", newKeys, ns(newKeys, "weir"), 2.5),
		bytes("16-byte keys", large, 39),
		bytes("36-byte keys", keyed("1M", "36B"), 80),
		bytes("sliding window", largeWindow, 66),
		ratio("Restoring 1M tenants, against BASE", r.median(snapshot, "base", "restore-s")/r.median(snapshot, "weir"+build, "restore-s"), 4),

		middleware("weirhttp.Limit, granted", "weir-limit", "grant"),
		middleware("weirhttp.Limit, denied", "weir-limit", "deny"),
		middleware("weirhttp.Quota, granted", "weir-quota", "grant"),
		middleware("weirhttp.Quota, denied", "weir-quota", "deny"),

		scaling("Allow, 1,000 keys each", ownKeys, "weir", 1.9),
		scaling("the engine, 1,000 tenants each", ownKeys, "weir-engine", 1.9),
		scaling("the floor, 1,000 keys each", ownKeys, "floor", 0),
		scaling("Allow, 1M keys", spread, "weir", 1.9),
		{"Added to a collection by 10M keys", r.median(keyed("10M", "16B"), "weir"+build, "gc-ms"), atMost, 10, " ms"},
	}
}

// row gives t, and beside it the same figure of the build with purego.
func (t target) row(withPurego float64) string {
	bound, met := fmt.Sprintf("%s %g%s", t.side, t.bound, t.unit), "**no**"
	switch {
	case t.side == "":
		bound, met = "-", "-"
	case t.side == atLeast && t.got >= t.bound, t.side == atMost && t.got <= t.bound:
		met = "yes"
	}
	format := "%.2f" + t.unit
	return fmt.Sprintf("| %s | %s | %s | %s | %s |\n", t.what, figure(format, t.got), bound, met, figure(format, withPurego))
}

func figure(format string, v float64) string {
	if math.IsNaN(v) {
		return "-"
	}
	return fmt.Sprintf(format, v)
}

// targetTable gives the targets that the input measures.
func (r *results) targetTable() string {
	var b strings.Builder
	fmt.Fprintf(&b, "Medians, on %s.\n\n## Targets\n\n", r.cpu)
	b.WriteString("| Figure | Measured | Target | Met | With purego |\n| --- | ---: | --- | --- | ---: |\n")
	withPurego := r.targets(purego)
	for i, t := range r.targets("") {
		if !math.IsNaN(t.got) {
			b.WriteString(t.row(withPurego[i].got))
		}
	}
	return b.String()
}

// markdown gives the targets, then a table for each workload.
func (r *results) markdown() string {
	var b strings.Builder
	b.WriteString(r.targetTable())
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
