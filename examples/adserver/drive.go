package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"time"
)

// adTime passes for the caps and budgets in a drive, so that daily caps bind too.
const adTime = 20 * time.Hour

// driver runs auctions on a server whose clock it is, and tallies the wins.
type driver struct {
	duration    time.Duration
	users, seed uint64
	started     time.Time
	mu          sync.Mutex
	auctions    int
	ads         tally
}

func (d *driver) elapsed() time.Duration {
	return time.Duration(min(float64(time.Since(d.started))/float64(d.duration), 1) * float64(adTime))
}

func (d *driver) Now() time.Time { return time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC).Add(d.elapsed()) }

func (d *driver) run(ctx context.Context, w io.Writer) error {
	if d.duration < time.Millisecond || d.users < 1 {
		return fmt.Errorf("-for must be 1ms or more and -users 1 or more, got %v and %d", d.duration, d.users)
	}
	s, err := newServer(ctx, config{noticeWait: 2 * adTime, clock: d})
	if err != nil {
		return err
	}
	errs := make([]error, 8) // one for each caller
	var callers sync.WaitGroup
	for i := range errs {
		callers.Go(func() {
			r := rand.New(rand.NewPCG(d.seed, uint64(i)))
			users := rand.NewZipf(r, 1.05, 1, d.users-1)
			for errs[i] == nil && ctx.Err() == nil && d.elapsed() < adTime {
				errs[i] = d.auction(ctx, s, users.Uint64(), r.IntN(2) == 0)
			}
		})
	}
	callers.Wait()
	return errors.Join(append(errs, ctx.Err(), d.report(w))...)
}

func (d *driver) auction(ctx context.Context, s *server, user uint64, wins bool) error {
	from := d.elapsed()
	b, err := s.auction(ctx, user)
	d.mu.Lock()
	d.auctions++
	if b != nil && wins {
		d.ads.add(user, b.ad, span{from, d.elapsed()})
	}
	d.mu.Unlock()
	if b == nil {
		return err
	}
	return s.settle(ctx, b.ID, wins, b.Price*9/10)
}

// report fails if a cap was exceeded.
func (d *driver) report(w io.Writer) error {
	over, full := d.ads.check()
	_, err := fmt.Fprintf(w, "auctions     %d in %v\nviolations   %v by creative, campaign and advertiser, whose caps were reached %v times\n",
		d.auctions, d.duration, over, full)
	if over != [len(over)]int{} {
		return errors.New("the frequency caps were exceeded")
	}
	return err
}
