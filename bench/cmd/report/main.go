// Command report turns the output of go test -bench, on standard input, into
// Markdown tables of medians and an SVG chart.
package main

import (
	"flag"
	"fmt"
	"os"
)

func main() {
	svg := flag.String("svg", "", "write the chart to this `file`")
	flag.Parse()
	if err := run(*svg); err != nil {
		fmt.Fprintln(os.Stderr, "report:", err)
		os.Exit(1)
	}
}

func run(svg string) error {
	r, err := parse(os.Stdin)
	if err != nil {
		return err
	}
	if _, err := fmt.Print(r.markdown()); err != nil || svg == "" {
		return err
	}
	picture, err := r.chart()
	if err != nil {
		return err
	}
	return os.WriteFile(svg, []byte(picture), 0o644)
}
