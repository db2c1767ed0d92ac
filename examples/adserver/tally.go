package main

import (
	"cmp"
	"slices"
	"time"
)

// span is when an ad was asked for and when it came. It was charged in between.
type span struct{ from, to time.Duration }

// tally is the ads that bidders received. It shares no code with the limiter.
type tally map[pair][]span

// violations counts the ads that began a window holding more than limit ads. An ad
// counts only if its whole span is in the window, so delays cause no false alarm.
func (t tally) violations(limit int, window time.Duration) (count int) {
	for _, ads := range t {
		slices.SortFunc(ads, func(a, b span) int { return cmp.Compare(a.from, b.from) })
		for i, first := range ads {
			inside := 0
			for _, ad := range ads[i:] {
				if ad.to-first.from < window {
					inside++
				}
			}
			if inside > limit {
				count++
			}
		}
	}
	return count
}

// atCap counts the pairs that got limit ads or more.
func (t tally) atCap(limit int) (count int) {
	for _, ads := range t {
		if len(ads) >= limit {
			count++
		}
	}
	return count
}
