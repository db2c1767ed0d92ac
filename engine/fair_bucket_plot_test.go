package engine_test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/testing/fairsim"
)

var fairPlot = flag.Bool("fair-plot", false, "write docs/fair-share.svg")

func TestFairSharePlot(t *testing.T) {
	s := sharing(5*time.Second, []fairsim.Tenant{{PerSecond: 5000}, {PerSecond: 1000, Weight: 2}, {PerSecond: 500}, {PerSecond: 100}, {PerSecond: 50}})
	plain := s.Run(newShareDriver(t, s.Policy(false)), 1)
	fair := s.Run(newShareDriver(t, s.Policy(true)), 1)
	requireShares(t, s, fair)
	assert.Greater(t, plain.Shortfall, 0.5)

	const path = "../docs/fair-share.svg"
	plot := plotShares(s, plain, fair)
	if *fairPlot {
		require.NoError(t, os.WriteFile(path, []byte(plot), 0o600))
	}
	assert.FileExists(t, path)
}

// plotShares draws two bars for each tenant, and a mark at its exact share.
func plotShares(s *fairsim.Scenario, plain, fair fairsim.Outcome) string {
	const left, top, rowHeight, pixelsPerUnit = 190.0, 70, 52, 0.55
	const grey, blue = "#9aa0a6", "#1a73e8"
	seconds := (s.Length - s.Warm).Seconds()
	var svg strings.Builder
	text := func(x float64, y int, format string, args ...any) {
		fmt.Fprintf(&svg, `<text x="%.0f" y="%d">%s</text>`+"\n", x, y, fmt.Sprintf(format, args...))
	}
	bar := func(x float64, y int, width float64, height int, colour string) {
		fmt.Fprintf(&svg, `<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>`+"\n", x, y, width, height, colour)
	}
	height := top + rowHeight*len(s.Tenants)
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 %d" font-family="sans-serif" font-size="13">`+"\n", height)
	bar(0, 0, 720, height, "white")
	text(10, 22, "Requests granted each second, from a global limit of %d/s", s.PerSecond)
	bar(left, 36, 14, 14, grey)
	text(left+20, 48, "without fair")
	bar(left+130, 36, 14, 14, blue)
	text(left+150, 48, "with fair")
	bar(left+246, 34, 2, 18, "black")
	text(left+256, 48, "exact max-min share")
	for i, tenant := range s.Tenants {
		y := top + rowHeight*i
		text(10, y+23, "asks %.0f/s, weight %d", tenant.PerSecond, max(tenant.Weight, 1))
		for row, colour := range []string{grey, blue} {
			rate := []fairsim.Outcome{plain, fair}[row].Got[i] / seconds
			bar(left, y+19*row, rate*pixelsPerUnit, 17, colour)
			text(left+rate*pixelsPerUnit+6, y+19*row+13, "%.0f", rate)
		}
		bar(left+fair.Owed[i]/seconds*pixelsPerUnit-1, y+17, 2, 21, "black")
	}
	return svg.String() + "</svg>\n"
}
