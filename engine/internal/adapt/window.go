package adapt

import (
	"math"
	"time"
)

// totals add up what has happened to requests.
type totals struct {
	finished, timedOut, refused uint64
	nanos, squares              uint64 // of the times of the finished ones
}

// squareUnit is about 16 µs. In that unit, a million squares of up to a minute fit in a word.
const squareUnit = 1 << 14

func square(nanos uint64) uint64 {
	units := min(nanos/squareUnit, 1<<22)
	return units * units
}

// reading is what a review sees.
type reading struct {
	totals
	now    int64
	used   int64 // slots
	needed int64 // the limit that a refused request would have needed, or 0
}

// window describes the requests between two readings. Its times are in seconds.
type window struct {
	length   float64
	samples  float64
	latency  float64 // the mean
	noise    float64 // the standard error of latency, as a part of it
	refused  float64 // as a part of all requests
	timedOut float64 // as a part of the samples
}

func seconds(nanos int64) float64 { return time.Duration(nanos).Seconds() }

func between(from, to reading) window {
	w := window{length: seconds(to.now - from.now), samples: float64(to.finished - from.finished)}
	if w.samples == 0 {
		return w
	}
	mean := max(float64(to.nanos-from.nanos)/w.samples, 1)
	meanSquare := float64(to.squares-from.squares) / w.samples * squareUnit * squareUnit
	refused := float64(to.refused - from.refused)
	w.latency = mean / float64(time.Second)
	w.noise = math.Sqrt(max(meanSquare/(mean*mean)-1, 0) / w.samples)
	w.refused = refused / (refused + w.samples)
	w.timedOut = float64(to.timedOut-from.timedOut) / w.samples
	return w
}

// throughput is in requests a second.
func (w window) throughput() float64 { return w.samples / w.length }

// sheds reports whether the limit has refused more than the odd request.
func (w window) sheds() bool { return w.refused >= 0.01 }

// enough reports whether s can act on w. The more the times vary, the more samples that takes.
func (w window) enough(s search) bool {
	if w.samples < 30 || w.length < max(0.1, 2*w.latency) {
		return false
	}
	precise := w.samples >= 100 && w.noise <= 0.05
	plainOverload := s.baseline > 0 && !s.dipping && w.sheds() && w.latency > 2*tolerance*s.baseline && w.noise < 0.15
	return precise || plainOverload || w.samples >= 4096 || w.length >= 30
}

// controller cuts the readings into windows, and gives those to its search.
type controller struct {
	search search

	started bool
	start   reading // of the present window
	latency float64 // of the last window
	// settling is set after a large change of the limit. Requests from before it are still
	// finishing, and must not be taken for its effect.
	settling bool
	progress reading // the last at which a sample had come, or the limit was raised for lack of any
}

// review returns c after a reading, and whether it is time for closeWindow.
func (c controller) review(r reading) (next controller, full bool) {
	if !c.started {
		c.started = true
		c.start = r
		c.progress = r
	}
	if r.finished != c.progress.finished {
		c.progress = r
	}
	blocked := r.needed > int64(c.search.limit)
	switch {
	case blocked && seconds(r.now-c.progress.now) > max(1, 4*c.latency):
		c.search = c.search.unblock(float64(r.needed))
		c.progress = r
		c.settling = false
	case !c.settling:
		return c, between(c.start, r).enough(c.search)
	case r.used > int64(c.search.limit): // the excess has not drained yet
		c.start = r
	case seconds(r.now-c.start.now) >= 2*c.latency:
		c.start = r
		c.settling = false
	}
	return c, false
}

// closeWindow returns c after the window that ends at r.
func (c controller) closeWindow(r reading) controller {
	w := between(c.start, r)
	c.latency = w.latency
	old := c.search.limit
	c.search = c.search.after(w)
	c.settling = math.Abs(c.search.limit-old) > old/10
	c.start = r
	return c
}
