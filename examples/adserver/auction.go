package main

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/freqcap"
)

// noticeTimeout is how long a bid waits for its notice before it counts as lost.
const noticeTimeout = 30 * time.Second

var (
	errNoBid   = errors.New("no such bid: it is unknown, settled or expired")
	errOverBid = errors.New("the price is above the bid")
)

// bid holds its price and its impression until its notice comes, so that bids in flight
// cannot together pass a budget or a cap.
type bid struct {
	ID string `json:"id"`
	ad
	user  uint64
	grant engine.Result
	shown freqcap.Impression
}

// auction picks the dearest candidate that is under its caps and has budget, or nil.
func (s *server) auction(ctx context.Context, user uint64) (*bid, error) {
	seg, start := &s.segments[user%segmentCount], time.Now()
	var uncapped, funded [candidateCount]bool
	s.caps.Filter(user, seg.creatives[:], uncapped[:])
	s.observe(time.Since(start))
	if err := s.budgets.PeekBatch(ctx, seg.spends[:], funded[:]); err != nil {
		return nil, err
	}
	for i, a := range &seg.ads {
		if !uncapped[i] || !funded[i] {
			continue
		}
		// Either Take can still refuse, since other auctions run meanwhile.
		shown, ok := s.caps.Take(user, a.Creative)
		if !ok {
			continue
		}
		if grant, err := s.budgets.Take(ctx, seg.spends[i]); err == nil && grant.Allowed {
			id := rand.Text()
			b := &bid{id, a, user, grant, shown}
			s.bids.Store(id, b)
			time.AfterFunc(noticeTimeout, func() { _ = s.settle(id, false, 0) }) // it fails if a notice came
			return b, nil
		}
		s.caps.Undo(user, shown)
	}
	return nil, nil
}

// settle charges the price paid, and takes back a lost bid's impression. Only the first notice counts.
func (s *server) settle(id string, won bool, paid int64) error {
	found, _ := s.bids.Load(id)
	b, ok := found.(*bid)
	switch {
	case ok && paid > b.Price:
		return errOverBid
	case !ok || !s.bids.CompareAndDelete(id, b):
		return errNoBid
	case !won:
		s.caps.Undo(b.user, b.shown)
	}
	return s.budgets.Settle(context.Background(), &b.grant, paid)
}
