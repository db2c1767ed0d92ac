package main

import (
	"cmp"
	"slices"
	"time"
)

// promises repeats the catalog's caps by level, so that the tally shares nothing with freqcap.
var promises = [...]map[time.Duration]int{{time.Hour: 2}, {time.Hour: 3, 24 * time.Hour: 10}, {24 * time.Hour: 20}}

// span is when an ad was asked for and when it came. It was counted in between.
type span struct{ from, to time.Duration }

type viewing struct{ user, level, id uint64 }

// tally is the ads that won, under their creative, their campaign and their advertiser.
type tally map[viewing][]span

func (t tally) add(user uint64, a ad, when span) {
	for level, id := range [...]uint64{a.Creative, a.Campaign, a.Advertiser} {
		v := viewing{user, uint64(level), id}
		t[v] = append(t[v], when)
	}
}

// check counts, by level, the ads that began a window holding more than its cap, and just its
// cap. An ad counts only if its whole span is in the window, so delays cause no false alarm.
func (t tally) check() (over, full [len(promises)]int) {
	for v, ads := range t {
		slices.SortFunc(ads, func(a, b span) int { return cmp.Compare(a.from, b.from) })
		for window, limit := range promises[v.level] {
			for i, first := range ads {
				inside := 0
				for _, ad := range ads[i:] {
					if ad.to-first.from < window {
						inside++
					}
				}
				if inside > limit {
					over[v.level]++
				} else if inside == limit {
					full[v.level]++
				}
			}
		}
	}
	return over, full
}
