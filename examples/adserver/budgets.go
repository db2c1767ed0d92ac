package main

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/weir/weir/engine"
)

// noticeTimeout is how long a bid waits for its win notice.
const noticeTimeout = 30 * time.Second

var (
	errNoBid   = errors.New("no such bid: it is unknown, settled or expired")
	errOverBid = errors.New("the price is above the bid")
)

// budgets charges a campaign when its win notice comes. Until then the bid's price is
// held, so that bids in flight cannot together overspend.
type budgets struct {
	engine *engine.Engine
	holds  sync.Map // of *hold, by bid id
}

type hold struct {
	grant  engine.Result
	price  int64
	expiry *time.Timer
}

// hold sets the campaign's price aside, if its budget and its pace have room.
func (b *budgets) hold(ctx context.Context, c *campaign) (bid string, ok bool) {
	grant, err := b.engine.Take(ctx, engine.Request{Tenant: c.name, Cost: c.price})
	if err != nil || !grant.Allowed {
		return "", false
	}
	bid = rand.Text()
	h := &hold{grant: grant, price: c.price}
	h.expiry = time.AfterFunc(noticeTimeout, func() { b.release(bid) })
	b.holds.Store(bid, h)
	return bid, true
}

// release gives back what a bid that did not win was holding.
func (b *budgets) release(bid string) {
	_ = b.settle(context.Background(), bid, 0) // it fails only if the notice came first
}

// settle charges a bid's campaign the price paid. Only the first notice counts.
func (b *budgets) settle(ctx context.Context, bid string, paid int64) error {
	found, _ := b.holds.Load(bid)
	h, ok := found.(*hold)
	switch {
	case ok && paid > h.price:
		return errOverBid
	case !ok || !b.holds.CompareAndDelete(bid, h):
		return errNoBid
	}
	h.expiry.Stop()
	return b.engine.Settle(ctx, &h.grant, paid)
}
