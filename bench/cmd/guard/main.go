// Guard fails when weir has become slower. It times a few workloads against the
// floor (clock, hash, one CAS) in the same run, and compares the ratios with a
// baseline. Ratios differ between processors, so on another machine start with
// -update at a commit that you trust.
//
// Run it from the bench module. It exits with 1 if a ratio has worsened past the
// margin, and with 2 on any other failure.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"
)

// margin is the share by which a ratio may exceed its baseline.
const margin = 0.25

const exitSlower, exitFailed = 1, 2

var errSlower = errors.New("slower than the baseline")

func main() {
	path := flag.String("baseline", "cmd/guard/baseline.json", "the `file` of ratios to compare with")
	budget := flag.Duration("time", 15*time.Second, "how long to measure, besides filling the tables")
	update := flag.Bool("update", false, "rewrite the baseline")
	prove := flag.Bool("prove", false, "show that the guard passes this build and fails a slowed one")
	flag.Parse()

	var err error
	switch {
	case flag.NArg() > 0 || *budget <= 0 || *update && *prove:
		err = errors.New("usage: guard [-update | -prove] [-baseline file] [-time positive-duration]")
	case *update:
		err = rewrite(*path, *budget)
	case *prove:
		err = demonstrate(*path, *budget)
	default:
		err = check(*path, *budget)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "guard:", err)
		if errors.Is(err, errSlower) {
			os.Exit(exitSlower)
		}
		os.Exit(exitFailed)
	}
}

// baseline maps each workload to its time as a multiple of the floor's.
type baseline map[string]float64

func load(path string) (baseline, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var base baseline
	if err := json.Unmarshal(data, &base); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, w := range workloads() {
		if base[w.name] <= 0 {
			return nil, fmt.Errorf("%s has no ratio for %s: run with -update", path, w.name)
		}
	}
	return base, nil
}

func check(path string, budget time.Duration) error {
	base, err := load(path)
	if err != nil {
		return err
	}
	results, err := measureAll(budget)
	if err != nil {
		return err
	}
	return judge(os.Stdout, results, base)
}

func rewrite(path string, budget time.Duration) error {
	results, err := measureAll(budget)
	if err != nil {
		return err
	}
	base := baseline{}
	for _, r := range results {
		base[r.name] = math.Round(r.ratio*1000) / 1000
	}
	data, err := json.MarshalIndent(base, "", "\t")
	if err != nil {
		return err
	}
	if err := os.WriteFile(path, append(data, '\n'), 0o644); err != nil {
		return err
	}
	return judge(os.Stdout, results, base)
}

// judge prints a table, and returns errSlower if a ratio is past the margin.
func judge(out io.Writer, results []result, base baseline) error {
	table := fmt.Sprintf("%-18s %8s %8s %6s %8s %7s\n", "workload", "weir ns", "floor ns", "ratio", "baseline", "change")
	var slower []string
	for _, r := range results {
		change, verdict := r.ratio/base[r.name]-1, "ok"
		if change > margin {
			slower, verdict = append(slower, r.name), "SLOWER"
		}
		table += fmt.Sprintf("%-18s %8.1f %8.1f %6.2f %8.2f %+6.0f%%  %s\n",
			r.name, r.weir, r.floor, r.ratio, base[r.name], 100*change, verdict)
	}
	_, err := io.WriteString(out, table)
	if len(slower) > 0 {
		return fmt.Errorf("%w by over %.0f%%: %s", errSlower, 100*margin, strings.Join(slower, ", "))
	}
	return err
}
