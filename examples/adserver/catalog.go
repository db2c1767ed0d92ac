package main

import (
	"strconv"
	"time"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/freqcap"
)

const (
	candidateCount = 200 // creatives in each auction
	segmentCount   = 5
)

// ad is a creative, with what it belongs to. The levels share one space of ids.
type ad struct {
	Creative   uint64 `json:"creative"`
	Campaign   uint64 `json:"campaign"`
	Advertiser uint64 `json:"advertiser"`
	Price      int64  `json:"price"` // in millionths
}

// segment stands in for targeting: it has the candidates of some users, dearest first.
type segment struct {
	ads       [candidateCount]ad
	creatives [candidateCount]uint64
	spends    [candidateCount]engine.Request
}

// newCatalog gives each advertiser 10 campaigns, and each campaign 2 creatives.
func newCatalog() (segments [segmentCount]segment, items []freqcap.Item) {
	const day = 24 * time.Hour
	for i := range uint64(segmentCount * candidateCount) {
		s, rank := &segments[i/candidateCount], i%candidateCount
		a := ad{Creative: 10_000 + i, Campaign: 1000 + i/2, Advertiser: 100 + i/20, Price: 3000 - 10*int64(rank)}
		s.ads[rank], s.creatives[rank] = a, a.Creative
		s.spends[rank] = engine.Request{Tenant: "campaign-" + strconv.FormatUint(a.Campaign, 10), Cost: a.Price}
		if i%20 == 0 {
			items = append(items, freqcap.Item{ID: a.Advertiser, Caps: []freqcap.Cap{{N: 20, Per: day}}})
		}
		if i%2 == 0 {
			items = append(items, freqcap.Item{ID: a.Campaign, Parent: a.Advertiser, Caps: []freqcap.Cap{{N: 3, Per: time.Hour}, {N: 10, Per: day}}})
		}
		items = append(items, freqcap.Item{ID: a.Creative, Parent: a.Campaign, Caps: []freqcap.Cap{{N: 2, Per: time.Hour}}})
	}
	return segments, items
}

// bookFlights gives each new campaign two weeks from today, and one in ten only office hours.
// Redis or the snapshot keeps the dates, so a later process finds them and moves no flight.
func (s *server) bookFlights(today time.Time) error {
	for i := range segmentCount * candidateCount {
		campaign := s.segments[i/candidateCount].spends[i%candidateCount].Tenant
		if _, booked := s.budgets.Tenant(campaign); booked {
			continue
		}
		flight := engine.Tenant{Plan: "campaign", Start: today.Format(time.DateOnly), End: today.AddDate(0, 0, 13).Format(time.DateOnly)}
		if i%20 == 18 {
			flight.Hours = []string{"mon-fri 09:00-17:00"}
		}
		if err := s.budgets.SetTenant(campaign, flight); err != nil {
			return err
		}
	}
	return nil
}
