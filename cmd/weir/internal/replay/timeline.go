package replay

import "time"

// maxSteps bounds a timeline, however long the log.
const maxSteps = 240

// timeline counts verdicts in steps aligned to the Unix epoch. When it outgrows
// maxSteps it joins them into wider ones.
type timeline struct {
	width     int64 // in nanoseconds
	first     int64 // the number of steps[0]
	steps     []Verdicts
	subSecond bool // some time was not a whole second
}

// nextWidth returns the next round width, which is a multiple of width.
func nextWidth(width time.Duration) time.Duration {
	const day = 24 * time.Hour
	for _, next := range [...]time.Duration{
		5 * time.Millisecond, 10 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, 500 * time.Millisecond,
		time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second,
		time.Minute, 5 * time.Minute, 10 * time.Minute, 30 * time.Minute, time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour, day,
	} {
		if next > width {
			return next
		}
	}
	return 2 * width
}

// at returns the step that holds now, which never goes back.
func (t *timeline) at(now int64) *Verdicts {
	if t.width == 0 {
		t.width = int64(time.Millisecond)
		t.first = now / t.width
	}
	t.subSecond = t.subSecond || now%int64(time.Second) != 0
	for now/t.width-t.first >= maxSteps {
		t.widen()
	}
	return entry(&t.steps, int(now/t.width-t.first))
}

func (t *timeline) widen() {
	factor := int64(nextWidth(time.Duration(t.width))) / t.width
	var joined []Verdicts
	for i, v := range t.steps {
		entry(&joined, int((t.first+int64(i))/factor-t.first/factor)).add(v)
	}
	t.width *= factor
	t.first /= factor
	t.steps = joined
}

func (t *timeline) finish() Timeline {
	// Finer steps than a log's own would show gaps that were not there.
	for !t.subSecond && t.width < int64(time.Second) {
		t.widen()
	}
	return Timeline{time.Unix(0, t.first*t.width).UTC(), time.Duration(t.width), t.steps}
}
