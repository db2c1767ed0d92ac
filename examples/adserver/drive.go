package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"
)

const (
	connections = 8
	adTime      = 20 * time.Hour // passes for the caps and budgets in a drive, so that daily caps bind too
	history     = 2              // creatives that each user has seen once before a drive
)

// driver sends a server bids and notices over HTTP, and tallies the answers.
type driver struct {
	duration    time.Duration
	users, seed uint64
	server      *server
	started     atomic.Pointer[time.Time]

	mu       sync.Mutex
	statuses map[int]int
	checks   []time.Duration
	known    map[uint64]bool // the users whose history is in ads
	ads      tally
}

// elapsed stands still until the drive starts, and then runs through adTime.
func (d *driver) elapsed() time.Duration {
	if started := d.started.Load(); started != nil {
		return time.Duration(float64(time.Since(*started)) * float64(adTime) / float64(d.duration))
	}
	return 0
}

func (d *driver) Now() time.Time { return time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC).Add(d.elapsed()) }

// prepare makes the server, and gives the users their history.
func (d *driver) prepare() (err error) {
	if d.duration < time.Millisecond || d.users < 1 || d.users > 5_000_000 {
		return fmt.Errorf("-for must be 1ms or more and -users from 1 to 5000000, got %v and %d", d.duration, d.users)
	}
	d.server, err = newServer(d, "")
	if err != nil {
		return err
	}
	d.statuses = map[int]int{}
	d.known = map[uint64]bool{}
	d.ads = tally{}
	d.server.observe = func(took time.Duration) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.checks = append(d.checks, took)
	}
	for user := range d.users {
		for _, id := range d.server.segments[user%segmentCount].creatives[:history] {
			d.server.caps.Take(user, id)
		}
	}
	return nil
}

func (d *driver) run(ctx context.Context, w io.Writer) error {
	if err := d.prepare(); err != nil {
		return err
	}
	site, start := httptest.NewServer(d.server.handler()), time.Now()
	site.Client().Transport.(*http.Transport).MaxIdleConnsPerHost = connections
	d.started.Store(&start)
	errs := make([]error, connections)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() {
			r := rand.New(rand.NewPCG(d.seed, uint64(i)))
			users := rand.NewZipf(r, 1.05, 1, d.users-1)
			for errs[i] == nil && ctx.Err() == nil && time.Since(start) < d.duration {
				errs[i] = d.auction(site, r, users.Uint64())
			}
		})
	}
	wg.Wait()
	site.Close()
	if err := errors.Join(append(errs, ctx.Err())...); err != nil {
		return err
	}
	return d.report(w, time.Since(start))
}

// auction asks for one bid. One in twenty comes from the small bidder, and one bid in two wins.
func (d *driver) auction(site *httptest.Server, r *rand.Rand, user uint64) error {
	bidder := "north"
	wins := r.IntN(2) == 0
	from := d.elapsed()
	if r.IntN(20) == 0 {
		bidder = "south"
	}
	var b bid
	status, err := post(site, fmt.Sprintf("/bid?bidder=%s&user=%d", bidder, user), &b)
	when := span{from, d.elapsed()}
	notice := "/loss?id=" + b.ID
	if err != nil {
		return err
	}
	d.mu.Lock()
	d.statuses[status]++
	if !d.known[user] {
		d.known[user] = true
		for _, a := range d.server.segments[user%segmentCount].ads[:history] {
			d.ads.add(user, a, span{})
		}
	}
	if status == http.StatusOK && wins {
		d.ads.add(user, b.ad, when)
		notice = fmt.Sprintf("/win?id=%s&price=%d", b.ID, b.Price*9/10)
	}
	d.mu.Unlock()
	if status == http.StatusOK {
		_, err = post(site, notice, nil)
	}
	return err
}

func post(site *httptest.Server, path string, answer any) (status int, err error) {
	resp, err := site.Client().Post(site.URL+path, "", nil)
	if err != nil {
		return 0, err
	}
	body, err := io.ReadAll(resp.Body)
	err = errors.Join(err, resp.Body.Close())
	if err == nil && resp.StatusCode == http.StatusOK {
		err = json.Unmarshal(body, answer)
	} else if resp.StatusCode >= 300 && resp.StatusCode != http.StatusTooManyRequests {
		err = fmt.Errorf("%s: %s: %s", path, resp.Status, body)
	}
	return resp.StatusCode, err
}
