package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// turnTime is how long a build is timed in one turn, besides filling its tables.
const turnTime = 200 * time.Millisecond

type benchmark struct {
	name string
	// runs split a turn, and the fastest counts. Each fills anew, so large tables have one.
	runs int
}

const (
	allow = "BenchmarkKeyed/impl=weir/keys=1K/key=16B/dist=uniform/path=grant"
	batch = "BenchmarkKeyed/impl=weir-batch/keys=1K/key=16B/dist=uniform/path=grant"
	take  = "BenchmarkEngine/impl=weir/tenants=1K/plan=tenant"
)

func guarded() []benchmark {
	return []benchmark{
		{allow, 5},
		{"BenchmarkKeyed/impl=weir/keys=1M/key=16B/dist=uniform/path=grant", 1},
		{batch, 5},
		{"BenchmarkKeyed/impl=weir-batch/keys=1M/key=16B/dist=uniform/path=grant", 1},
		{"BenchmarkKeyed/impl=weir/keys=1/key=16B/dist=uniform/path=deny", 5},
		{"BenchmarkSingle/impl=weir/path=grant", 5},
		{take, 5},
		{"BenchmarkEngine/impl=weir/tenants=1K/plan=nested", 5},
		{"BenchmarkEngine/impl=weir/tenants=1K/plan=spent", 5},
	}
}

var errMissing = errors.New("no such benchmark")

// program is the path of a compiled test of package bench.
type program string

func (p program) build(ctx context.Context, module string, flags ...string) error {
	_, err := output(ctx, "go", append([]string{"test", "-C", module, "-c", "-vet=off", "-o", string(p)}, flags...)...)
	return err
}

// turn returns the nanoseconds of a call.
func (p program) turn(ctx context.Context, b benchmark) (float64, error) {
	pattern := "^" + strings.ReplaceAll(b.name, "/", "$/^") + "$"
	out, err := output(ctx, string(p), "-test.run=^$", "-test.bench="+pattern, "-test.cpu=1",
		fmt.Sprint("-test.count=", b.runs), fmt.Sprint("-test.benchtime=", turnTime/time.Duration(b.runs)))
	if err != nil {
		return 0, err
	}
	return fastest(out, b.name)
}

func fastest(out, name string) (float64, error) {
	var times []float64
	line := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(name) + `\s.*\s(\S+) ns/op`)
	for _, found := range line.FindAllStringSubmatch(out, -1) {
		ns, err := strconv.ParseFloat(found[1], 64)
		if err != nil {
			return 0, err
		}
		times = append(times, ns)
	}
	if len(times) == 0 {
		return 0, fmt.Errorf("%w: %s", errMissing, name)
	}
	return slices.Min(times), nil
}

// compare spreads each benchmark's turns over the whole run. The two turns of a round
// are adjacent, so they meet much the same load, and each build goes first in turn.
func compare(ctx context.Context, base, tree program, benchmarks []benchmark, rounds int) error {
	results := make([]result, len(benchmarks))
	for round := range rounds {
		for i, b := range benchmarks {
			r := &results[i]
			r.name = b.name
			for turn := range 2 {
				isBase := (round+turn)%2 == 0
				p, times := tree, &r.tree
				if isBase {
					p, times = base, &r.base
				}
				if ns, err := p.turn(ctx, b); err == nil {
					*times = append(*times, ns)
				} else if !isBase || !errors.Is(err, errMissing) {
					return err
				}
			}
		}
	}
	return judge(os.Stdout, results)
}

func output(ctx context.Context, name string, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, name, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, out)
	}
	return string(out), nil
}
