package main

import (
	"cmp"
	"errors"
	"fmt"
	"html"
	"slices"
	"strings"
)

const (
	chartWidth = 760
	barLeft    = 220
	barRoom    = 470
	rowHeight  = 21

	weirColour      = "#0969da"
	peerColour      = "#bc6c25"
	referenceColour = "#8c959f"
)

// style returns an implementation's label and the colour of its bar.
func style(impl string) (label, colour string) {
	switch impl {
	case "weir":
		return "weir", weirColour
	case "weir-take":
		return "weir, Take", weirColour
	case "weir-coarse":
		return "weir, coarse clock", weirColour
	case "weir-batch":
		return "weir, batches of 64", weirColour
	case "floor":
		return "floor (keeps no keys)", referenceColour
	case "obvious":
		return "sharded xsync maps", referenceColour
	case "httprate":
		return "httprate (keeps only hashes)", referenceColour
	case "xrate-syncmap":
		return "x/time/rate, sync.Map", peerColour
	case "xrate-mutex":
		return "x/time/rate, map and mutex", peerColour
	}
	return impl, peerColour
}

// chart draws a panel of bars for each headline workload. It paints its own
// background, so that it reads the same on a light page and a dark one.
func (r *results) chart() (string, error) {
	var b strings.Builder
	const top = 58
	y := top
	for _, panel := range []struct{ title, work string }{
		{"1,000 keys of 16 bytes", keyed("1K", "16B")},
		{"1 million keys of 16 bytes", keyed("1M", "16B")},
		{"1 million keys of 36 bytes", keyed("1M", "36B")},
	} {
		impls := slices.SortedFunc(slices.Values(r.impls[panel.work]), func(a, b string) int {
			return cmp.Compare(r.ns(panel.work, a), r.ns(panel.work, b))
		})
		impls = slices.DeleteFunc(impls, func(impl string) bool { return strings.HasSuffix(impl, purego) })
		if len(impls) == 0 {
			continue
		}
		y += 26
		fmt.Fprintf(&b, `<text x="20" y="%d" font-weight="bold">%s</text>`+"\n", y, panel.title)
		y += 10
		slowest := r.ns(panel.work, impls[len(impls)-1])
		for _, impl := range impls {
			ns := r.ns(panel.work, impl)
			width := barRoom * ns / slowest
			label, colour := style(impl)
			fmt.Fprintf(&b, `<text x="%d" y="%d" text-anchor="end">%s</text>`, barLeft-8, y+12, html.EscapeString(label))
			fmt.Fprintf(&b, `<rect x="%d" y="%d" width="%.1f" height="15" fill="%s"/>`, barLeft, y, width, colour)
			fmt.Fprintf(&b, `<text x="%.1f" y="%d">%.0f</text>`+"\n", barLeft+width+6, y+12, ns)
			y += rowHeight
		}
	}
	if y == top {
		return "", errors.New("nothing to chart: the input has no BenchmarkKeyed result for 1K or 1M keys")
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>Nanoseconds for one decision, for weir and its peers</title>
<rect width="100%%" height="100%%" rx="8" fill="#ffffff"/>
<text x="20" y="30" font-size="17" font-weight="bold">Nanoseconds for one decision (shorter is better)</text>
<text x="20" y="51" fill="#59636e">Medians, one goroutine. Blue: weir. Brown: exact peers. Grey: references. Each panel has its own scale.</text>
%[3]s</svg>
`, chartWidth, y+14, b.String()), nil
}
