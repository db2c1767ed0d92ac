package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const nsPerOp = "ns/op"

// cell names one series of samples. Its work is the benchmark's name without the impl.
type cell struct{ work, impl, unit string }

// results holds every sample. A figure that was not measured is NaN, and so is
// whatever is computed from it.
type results struct {
	cpu     string
	works   []string // in order of first appearance
	impls   map[string][]string
	samples map[cell][]float64
}

var benchmarkName = regexp.MustCompile(`^Benchmark(.*?)/impl=([^/]+)(/.*?)(?:-(\d+))?$`)

func parse(in io.Reader) (*results, error) {
	text, err := io.ReadAll(in)
	if err != nil {
		return nil, err
	}
	r := &results{impls: map[string][]string{}, samples: map[cell][]float64{}}
	for line := range strings.Lines(string(text)) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "FAIL") || strings.Contains(line, "--- FAIL") {
			return nil, fmt.Errorf("the run failed: %q", line)
		}
		if cpu, ok := strings.CutPrefix(line, "cpu: "); ok {
			r.cpu = cpu
		}
		if err := r.add(strings.Fields(line)); err != nil {
			return nil, fmt.Errorf("in %q: %w", line, err)
		}
	}
	if len(r.works) == 0 {
		return nil, errors.New("the input has no result with /impl= in its name")
	}
	return r, nil
}

// add records a line of the form: name, iterations, then pairs of value and unit.
func (r *results) add(fields []string) error {
	if len(fields) < 4 {
		return nil
	}
	name := benchmarkName.FindStringSubmatch(fields[0])
	if name == nil {
		return nil
	}
	work, impl := name[1]+name[3], name[2]
	if strings.Contains(name[1], "Parallel") {
		procs, _ := strconv.Atoi(name[4]) // go test omits a 1
		work = onCPUs(work, max(1, procs))
	}
	if r.impls[work] == nil {
		r.works = append(r.works, work)
	}
	if !slices.Contains(r.impls[work], impl) {
		r.impls[work] = append(r.impls[work], impl)
	}
	for i := 2; i+1 < len(fields); i += 2 {
		value, err := strconv.ParseFloat(fields[i], 64)
		if err != nil {
			return err
		}
		c := cell{work, impl, fields[i+1]}
		r.samples[c] = append(r.samples[c], value)
	}
	return nil
}

func onCPUs(work string, n int) string { return fmt.Sprintf("%s/cpu=%d", work, n) }

func (r *results) median(work, impl, unit string) float64 {
	s := slices.Sorted(slices.Values(r.samples[cell{work, impl, unit}]))
	if len(s) == 0 {
		return math.NaN()
	}
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}

func (r *results) ns(work, impl string) float64 { return r.median(work, impl, nsPerOp) }

// fastestPeer returns the fastest other library that keeps keys whole, or "".
func (r *results) fastestPeer(work string) (best string) {
	for _, impl := range r.impls[work] {
		exact := slices.Contains([]string{"xrate-syncmap", "xrate-mutex", "sethvargo", "throttled", "ulule", "xrate", "xrate-one-entry", "juju", "uber"}, impl)
		if exact && (best == "" || r.ns(work, impl) < r.ns(work, best)) {
			best = impl
		}
	}
	return best
}

// speedup is how many times faster impl is than the fastest exact peer.
func (r *results) speedup(work, impl string) float64 {
	return r.ns(work, r.fastestPeer(work)) / r.ns(work, impl)
}

func keyed(keys, key string) string {
	return "Keyed/keys=" + keys + "/key=" + key + "/dist=uniform/path=grant"
}
