package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/weir/weir/cmd/weir/internal/replay"
)

// The plot's size, in the units of its SVG.
const plotWidth, plotHeight = 400, 170

// chart is a timeline laid out. Every limit saw the same traffic, so all share a scale.
type chart struct {
	Step             string
	Offered, Allowed string // paths: a line, and an area
	Denied           string // the area between them
	axes
}

// axes is what every plot has.
type axes struct {
	Columns       []column
	Levels, Times []tick
}

// column is the part of the plot that shows Label under the pointer.
type column struct {
	X, Width float64
	Label    string
}

type tick struct {
	At    float64
	Label string
}

func newChart(t replay.Timeline) chart {
	var most int64
	for _, v := range t.Steps {
		most = max(most, v.Offered())
	}
	unit := roundUp((most + 3) / 4)
	top, width := (most+unit-1)/unit*unit, plotWidth/float64(len(t.Steps))
	y := func(n int64) float64 { return plotHeight - plotHeight*float64(n)/float64(top) }

	c := chart{Step: span(t.Step)}
	var offered, allowed, denied strings.Builder
	for i, v := range t.Steps {
		x := float64(i) * width
		fmt.Fprintf(&offered, "V%.2fH%.2f", y(v.Offered()), x+width)
		fmt.Fprintf(&allowed, "V%.2fH%.2f", y(v.Allowed), x+width)
		if v.Denied > 0 {
			fmt.Fprintf(&denied, "M%.2f %.2fV%.2fH%.2fV%.2fZ", x, y(v.Allowed), y(v.Offered()), x+width, y(v.Allowed))
		}
		when := t.Start.Add(time.Duration(i) * t.Step).Format("2006-01-02 15:04:05.999")
		c.Columns = append(c.Columns, column{x, width, fmt.Sprintf("%s: %d offered, %d allowed, %d denied", when, v.Offered(), v.Allowed, v.Denied)})
	}
	start, end := fmt.Sprintf("M0 %d", plotHeight), fmt.Sprintf("V%d", plotHeight)
	c.Offered = start + offered.String() + end
	c.Allowed = start + allowed.String() + end + "Z"
	c.Denied = denied.String()

	for n := int64(0); n <= top; n += unit {
		c.Levels = append(c.Levels, tick{y(n), shortNumber(n)})
	}
	layout := timeLayout(t)
	for i := 0; i < len(t.Steps); i += (len(t.Steps) + 3) / 4 {
		c.Times = append(c.Times, tick{float64(i) * width, t.Start.Add(time.Duration(i) * t.Step).Format(layout)})
	}
	return c
}

// spendingChart is one period of a budget, laid out.
type spendingChart struct {
	Spent, Line string // paths: an area, and the line that it should follow
	LineName    string
	axes
}

func newSpendingChart(s replay.Spending) (c spendingChart) {
	steps, step := s.Steps()
	period := s.End.Sub(s.Start)
	width := plotWidth * step.Seconds() / period.Seconds()
	c.LineName = lineName(s.Scheduled())
	var spent, line strings.Builder
	for i := range steps {
		due := s.DueBy(s.Start.Add(time.Duration(i+1) * step))
		fmt.Fprintf(&line, "L%.2f %.2f", float64(i+1)*width, plotHeight-plotHeight*due)
	}
	c.Line = fmt.Sprintf("M0 %d%s", plotHeight, line.String())
	for i, total := range s.Totals() {
		x, by := float64(i)*width, time.Duration(i+1)*step
		fmt.Fprintf(&spent, "L%.2f %.2f", x+width, plotHeight-plotHeight*percent(total, s.Budget)/100)
		c.Columns = append(c.Columns, column{x, width, fmt.Sprintf("By %s: %d spent, %.0f on the %s line",
			s.Start.Add(by).UTC().Format(time.DateTime), total, float64(s.Budget)*s.DueBy(s.Start.Add(by)), c.LineName)})
	}
	c.Spent = fmt.Sprintf("M0 %d%sV%[1]dZ", plotHeight, spent.String())
	for i := range 5 {
		c.Levels = append(c.Levels, tick{plotHeight - plotHeight*float64(i)/4, fmt.Sprint(25*i, "%")})
	}
	for i := range 4 {
		c.Times = append(c.Times, tick{plotWidth * float64(i) / 4, s.Start.Add(period / 4 * time.Duration(i)).UTC().Format("Jan 2 15:04")})
	}
	return c
}

// roundUp returns the least of 1, 2, 5, 10, 20 and so on that is at least n.
func roundUp(n int64) int64 {
	for power := int64(1); ; power *= 10 {
		for _, lead := range [...]int64{1, 2, 5} {
			if lead*power >= n {
				return lead * power
			}
		}
	}
}

func shortNumber(n int64) string {
	switch {
	case n >= 1e6:
		return fmt.Sprint(float64(n)/1e6, "M")
	case n >= 1e3:
		return fmt.Sprint(float64(n)/1e3, "k")
	}
	return fmt.Sprint(n)
}

// timeLayout shows as much of a time as tells a timeline's steps apart.
func timeLayout(t replay.Timeline) string {
	switch {
	case t.Step < time.Second:
		return "15:04:05.000"
	case t.Step < time.Minute:
		return time.TimeOnly
	case t.Step < 10*time.Minute:
		return "15:04"
	case t.Step < 24*time.Hour:
		return "Jan 2 15:04"
	}
	return time.DateOnly
}

// span writes a length of time in its largest whole unit, to follow "in each".
func span(d time.Duration) string {
	for _, u := range []struct {
		size time.Duration
		name string
	}{{24 * time.Hour, "day"}, {time.Hour, "hour"}, {time.Minute, "minute"}, {time.Second, "second"}} {
		if d%u.size == 0 {
			return strings.TrimPrefix(replay.Count(int64(d/u.size), u.name), "1 ")
		}
	}
	return d.String()
}
