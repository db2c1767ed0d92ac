package adapt

import "math"

const (
	// tolerance is the latency to aim for, over the baseline. The short queue keeps the service busy.
	tolerance = 1.25
	// extraSlots does the same for a small limit.
	extraSlots = 2
	// dipDepth is the part of the limit that a dip leaves.
	dipDepth = 0.6
	// The windows between dips double from minDipGap to maxDipGap, while the dips confirm the baseline.
	minDipGap, maxDipGap = 4, 32
	// calmRise is the part of itself by which the baseline may rise in a second without a dip.
	// A faster rise would take a queue that grows slowly for a slower service.
	calmRise = 0.001
	// cooldown is the number of calm windows, after a queue, before the limit gets room for bursts.
	cooldown = 16
)

// search is what is known of the right limit. Its methods return the next search, and change nothing.
type search struct {
	limit, least, most float64
	baseline           float64 // the latency with no queue, in seconds; 0 until it is known
	trusted            bool    // the baseline is more than the first window, which may have had a queue
	doubling           bool    // no queue has been seen at this limit
	cooling            int     // what is left of cooldown

	dipping          bool
	beforeDip        point
	dipGap, untilDip int // in windows that shed
}

// point is a limit, and the latency that it gave.
type point struct{ limit, latency float64 }

func newSearch(start, least, most float64) search {
	s := search{limit: start, least: least, most: most, doubling: true, dipGap: minDipGap, untilDip: 2}
	return s.bounded()
}

func (s search) bounded() search {
	s.limit = min(max(s.limit, s.least), s.most)
	return s
}

// after returns the search that follows a window.
func (s search) after(w window) search {
	if s.hiddenByTimeouts(w) {
		return s.backOff().bounded()
	}
	first := s.baseline == 0
	if first {
		s.baseline = w.latency
	}
	switch {
	case first && w.sheds(): // only the next window can show whether a queue is growing
	case s.dipping:
		s = s.afterDip(w)
	case w.sheds():
		s = s.afterShedding(w)
	default:
		s = s.afterCalm(w)
		s.trusted = s.trusted || !first
	}
	return s.bounded()
}

// hiddenByTimeouts reports whether deadlines have cut so many requests short that w's latency is
// too low. Timeouts at the usual latency do not count: a client could otherwise lower the limit for
// everyone, just by sending short deadlines.
func (s search) hiddenByTimeouts(w window) bool {
	return w.timedOut > 0.1 && w.latency > tolerance*s.baseline && s.limit > s.least
}

func (s search) backOff() search {
	s.limit *= dipDepth
	s.dipping = false
	s.doubling = false
	s.untilDip = 0
	return s
}

// afterCalm never lowers the limit. It leaves room for about three times the present load.
func (s search) afterCalm(w window) search {
	s.baseline = min(s.baseline+(w.latency-s.baseline)/4, s.baseline*(1+calmRise*w.length))
	busy := w.throughput() * min(w.latency, s.baseline) // slots in use, without those that queue
	s.cooling = max(s.cooling-1, 0)
	if s.cooling == 0 {
		s.limit = max(s.limit, 3*busy+3*math.Sqrt(busy)+4)
	}
	if w.refused > 0 && w.latency < tolerance*s.baseline {
		s.limit = max(s.limit, min(1.1*s.limit+1, 10*busy+20))
	}
	return s
}

func (s search) afterShedding(w window) search {
	s.untilDip--
	queues := w.latency > 1.1*s.baseline
	if queues {
		s.cooling = cooldown
	}
	if s.doubling && !queues && s.limit < s.most {
		s.limit *= 2
		s.baseline = min(s.baseline, (s.baseline+w.latency)/2)
		return s
	}
	s.doubling = false
	target := s.target(point{s.limit, w.latency})
	// A deep cut needs proof that the latency comes from a queue.
	if target < 0.7*s.limit || s.untilDip <= 0 && w.refused > 0.02 {
		return s.dip(w)
	}
	s.limit += (target - s.limit) / 2
	return s
}

// target returns the limit that would give the tolerated latency, if p's excess is all queue.
func (s search) target(p point) float64 {
	return tolerance*p.limit*min(1, s.baseline/p.latency) + extraSlots
}

func (s search) dip(w window) search {
	s.dipping = true
	s.beforeDip = point{s.limit, w.latency}
	s.limit = math.Floor(s.limit * dipDepth)
	return s
}

func (s search) afterDip(w window) search {
	before := s.beforeDip
	confirmed := math.Abs(math.Log(w.latency/s.baseline)) <= 0.15
	fellInStep := w.latency < before.latency*math.Pow(s.limit/before.limit, 0.75)
	if fellInStep && (!confirmed || !s.trusted) && s.limit > s.least { // there may still be a queue
		s.baseline = min(s.baseline, w.latency)
		s.dipGap = minDipGap
		return s.dip(w)
	}
	if confirmed {
		s.baseline = (s.baseline + w.latency) / 2
		s.dipGap = min(2*s.dipGap, maxDipGap)
	} else {
		s.baseline = w.latency
		s.dipGap = minDipGap
	}
	s.dipping = false
	s.trusted = true
	s.doubling = w.latency > 0.9*before.latency
	s.untilDip = s.dipGap
	s.limit = s.target(before)
	return s
}

// unblock follows a long time with no free slot and no sample. Streams may hold every slot, and
// nothing would then move the limit again. So it ends any dip, and lets one more request in.
func (s search) unblock(needed float64) search {
	if s.dipping {
		s.dipping = false
		s.limit = s.beforeDip.limit
		s.untilDip = maxDipGap
	}
	s.limit = max(s.limit, needed)
	return s.bounded()
}
