package overload

import (
	"flag"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/testing/overload"
)

var (
	table    = flag.Bool("table", false, "print the table, which takes a few minutes")
	plotPath = flag.String("plot", "", "write the plot to this file")
)

func run(t *testing.T, c contender, s overload.Scenario) (r overload.Result) {
	synctest.Test(t, func(t *testing.T) { r = overload.Run(s, c.build(t), 1) })
	return r
}

// A limiter that did not see the simulation's time would never move.
func TestEveryLimiterAdaptsInSimulatedTime(t *testing.T) {
	for _, c := range contenders {
		r := run(t, c, overload.Overload(2, 20))
		assert.NotEqual(t, start, r.Seconds[len(r.Seconds)-1].Limit, c.name)
		assert.Positive(t, r.Goodput, c.name)
	}
}

func TestPlot(t *testing.T) {
	if *plotPath == "" {
		t.Skip("it needs -plot")
	}
	require.NoError(t, os.WriteFile(*plotPath, plot(t), 0o644))
}

func TestTable(t *testing.T) {
	if !*table {
		t.Skip("it needs -table")
	}
	fmt.Print("| Scenario |")
	for _, c := range contenders {
		fmt.Printf(" %s |", c.name)
	}
	fmt.Println("\n|" + strings.Repeat(" --- |", 1+len(contenders)))
	printRow(t, overload.Overload(2, 3600), goodput)
	printRow(t, overload.Overload(10, 3600), goodput)
	printRow(t, overload.Mixed(900), goodput)
	printRow(t, overload.CapacityHalves(120, 120), settling)
	printRow(t, overload.CapacityDoubles(120, 120), settling)
	printRow(t, overload.ColdStart(8, 600), goodput)
	printRow(t, overload.ColdStart(400, 120), goodput)
	printRow(t, overload.HalfLoad(600), refused)
	printRow(t, overload.LatencyDoubles(120, 120), refused)
}

func printRow(t *testing.T, s overload.Scenario, cell func(overload.Result) string) {
	fmt.Printf("| %s, %.0f min |", s.Name, (s.Until-s.From)/60)
	for _, c := range contenders {
		fmt.Printf(" %s |", cell(run(t, c, s)))
	}
	fmt.Println()
}

func goodput(r overload.Result) string { return fmt.Sprintf("%.1f%%, %.2fx", 100*r.Goodput, r.P99) }
func refused(r overload.Result) string { return fmt.Sprintf("%.2f%% refused", 100*r.Refused) }

func settling(r overload.Result) string {
	if math.IsInf(r.Settled, 1) {
		return goodput(r) + ", not settled"
	}
	return fmt.Sprintf("%s, %.0f s", goodput(r), r.Settled)
}
