package overload

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/weir/weir/internal/testing/overload"
)

// The plot's layout, in pixels.
const (
	plotLeft, plotWidth             = 56, 720
	firstTop, panelHeight, panelGap = 100, 120, 44
)

// plotted is three times the first capacity, while the workers halve and then become four times as many.
func plotted() overload.Scenario {
	s := overload.CapacityHalves(100, 200)
	s.Phases = append(s.Phases, overload.Phase{From: 220, Workers: 64, Rate: s.Phases[1].Rate})
	return s
}

type panel struct {
	title string
	top   float64 // of the scale. Higher values are drawn there.
	value func(overload.Second) float64
}

var panels = []panel{
	{"Limit", 160, func(s overload.Second) float64 { return float64(s.Limit) }},
	{"Goodput, % of capacity", 120, func(s overload.Second) float64 { return 100 * s.Goodput }},
	{"Mean latency, over that with no queue", 8, func(s overload.Second) float64 { return s.Latency }},
}

type canvas struct {
	bytes.Buffer
	seconds float64
}

func (c *canvas) x(second float64) float64 { return plotLeft + plotWidth*second/c.seconds }

func (c *canvas) text(x, y float64, anchor, color, text string) {
	fmt.Fprintf(&c.Buffer, `<text x="%.0f" y="%.0f" text-anchor="%s" fill="%s">%s</text>`+"\n", x, y, anchor, color, text)
}

func (c *canvas) rule(x1, y1, x2, y2 float64) {
	fmt.Fprintf(&c.Buffer, `<path d="M%.0f %.0fL%.0f %.0f" stroke="#ddd"/>`+"\n", x1, y1, x2, y2)
}

func panelBottom(i int) float64 { return float64(firstTop + i*(panelHeight+panelGap) + panelHeight) }

func plot(t *testing.T) []byte {
	s := plotted()
	c := &canvas{seconds: s.Until}
	bottom := panelBottom(len(panels) - 1)
	fmt.Fprintf(&c.Buffer, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 %.0f" font-family="sans-serif" font-size="13">`+"\n", bottom+30)
	c.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	c.text(plotLeft, 20, "start", "#222", "A simulated server with requests of 40 ms: 400 a second, and from 20 s on 2,400 a second")
	for _, phase := range s.Phases[1:] {
		c.rule(c.x(phase.From), 56, c.x(phase.From), bottom)
		c.text(c.x(phase.From)+4, 68, "start", "#555", fmt.Sprintf("%d workers", phase.Workers))
		c.text(c.x(phase.From), bottom+18, "middle", "#555", fmt.Sprintf("%.0f s", phase.From))
	}
	c.text(c.x(s.Until), bottom+18, "end", "#555", fmt.Sprintf("%.0f s", s.Until))
	for i, p := range panels {
		c.text(plotLeft, panelBottom(i)-panelHeight-10, "start", "#222", p.title)
		for quarter := range 5 {
			y := panelBottom(i) - float64(quarter)*panelHeight/4
			c.rule(plotLeft, y, plotLeft+plotWidth, y)
			c.text(plotLeft-6, y+4, "end", "#555", fmt.Sprint(p.top*float64(quarter)/4))
		}
	}
	for i, who := range contenders {
		if who.color != "" {
			c.text(float64(plotLeft+110*i), 42, "start", who.color, "— "+who.name)
			c.lines(who.color, run(t, who, s).Seconds)
		}
	}
	c.WriteString("</svg>\n")
	return c.Bytes()
}

func (c *canvas) lines(color string, seconds []overload.Second) {
	for i, p := range panels {
		fmt.Fprintf(&c.Buffer, `<polyline fill="none" stroke="%s" stroke-width="1.4" points="`, color)
		for at, second := range seconds {
			fmt.Fprintf(&c.Buffer, "%.1f,%.1f ", c.x(float64(at)), panelBottom(i)-panelHeight*min(p.value(second)/p.top, 1))
		}
		c.WriteString("\"/>\n")
	}
}
