package main

import (
	"context"
	"strconv"
	"time"
)

const (
	candidateCount = 200 // campaigns in each auction
	segmentCount   = 5
)

type campaign struct {
	id    uint64
	name  string
	price int64 // millionths for one ad
}

// catalog stands in for targeting: each segment of users has its candidates, dearest first.
type catalog [segmentCount][candidateCount]campaign

func newCatalog() *catalog {
	c := new(catalog)
	for segment := range c {
		for rank := range c[segment] {
			id := segment*candidateCount + rank
			c[segment][rank] = campaign{uint64(id), "campaign-" + strconv.Itoa(id), int64(3000 - 10*rank)}
		}
	}
	return c
}

func (c *catalog) candidates(user uint64) *[candidateCount]campaign { return &c[user%segmentCount] }

type bid struct {
	ID       string `json:"id"`
	Campaign uint64 `json:"campaign"`
	Price    int64  `json:"price"`
}

// auction picks the dearest candidate that is under its caps and has budget.
func (s *server) auction(ctx context.Context, user uint64) (bid, bool) {
	candidates := s.catalog.candidates(user)
	start := time.Now()
	open := s.caps.open(user, candidates)
	s.observe(time.Since(start))

	for i := range candidates {
		if !open[i] {
			continue
		}
		c := &candidates[i]
		id, ok := s.budgets.hold(ctx, c)
		if !ok {
			continue
		}
		if s.caps.charge(pair{user, c.id}) {
			return bid{id, c.id, c.price}, true
		}
		s.budgets.release(id)
	}
	return bid{}, false
}
