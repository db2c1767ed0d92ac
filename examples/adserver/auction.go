package main

import (
	"context"
	"errors"
	"time"

	"github.com/weir/weir/engine"
)

// bid holds its price and its impression, so that open bids cannot together pass a budget or a cap.
type bid struct {
	ID string `json:"id"` // a signed receipt
	ad
}

// auction picks the dearest candidate that is under its caps and has budget, or nil.
func (s *server) auction(ctx context.Context, user uint64) (*bid, error) {
	seg := &s.segments[user%segmentCount]
	var uncapped, funded [candidateCount]bool
	start := time.Now()
	s.caps.Filter(user, seg.creatives[:], uncapped[:])
	s.capCheck.Observe(time.Since(start).Seconds())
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
		grant, err := s.reserve(ctx, seg.spends[i])
		if err == nil && grant != "" {
			return &bid{s.encode(receipt{grant, a.Price, user, shown}), a}, nil
		}
		s.caps.Undo(user, shown)
		if err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// reserve holds a price until its notice comes. It returns the grant's id, or "" if the budget has no room.
func (s *server) reserve(ctx context.Context, spend engine.Request) (string, error) {
	grant, err := s.budgets.Take(ctx, spend)
	if !grant.Allowed {
		return "", errors.Join(err, grant.StoreErr)
	}
	id, err := s.budgets.Detach(ctx, &grant, s.noticeWait, engine.RefundCharge)
	if err != nil {
		return "", errors.Join(err, s.budgets.Cancel(ctx, &grant))
	}
	return id, s.budgets.Sync(ctx) // a bid that has been sent must outlast a crash
}
