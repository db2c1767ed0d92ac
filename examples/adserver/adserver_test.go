package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

func TestDriveKeepsTheCaps(t *testing.T) {
	d := &driver{duration: 2 * time.Second, users: 2000, seed: 1, started: time.Now(), ads: tally{}}
	var report strings.Builder
	require.NoError(t, d.run(t.Context(), &report))
	require.Contains(t, report.String(), "violations   [0 0 0] ")
}

// With the clock still, one user presses on every level.
func TestTallyNoticesALooseCapAtEachLevel(t *testing.T) {
	for loose, ids := range [][2]uint64{{10_000, 20_000}, {1000, 10_000}, {100, 1000}, {}} {
		d := &driver{duration: math.MaxInt64, started: time.Now(), ads: tally{}}
		s := alone(t, config{clock: d})
		_, items := newCatalog()
		for i, item := range items {
			if item.ID >= ids[0] && item.ID < ids[1] {
				items[i].Caps = nil
			}
		}
		require.NoError(t, s.caps.Update(items))
		for i := range 100 {
			require.NoError(t, d.auction(t.Context(), s, 0, i%2 == 0))
		}
		over, full := d.ads.check()
		for level := range over {
			require.Equal(t, level == loose, over[level] > 0, "level %d, with %d loose", level, loose)
		}
		if err := d.report(io.Discard); loose < len(over) {
			require.ErrorContains(t, err, "caps were exceeded")
		} else {
			require.NoError(t, err)
			require.NotContains(t, full, 0)
		}
	}
}

func TestTallyCountsOnlyWhatIsCertain(t *testing.T) {
	over, _ := tally{{}: {{5, time.Hour - 1}, {0, 1}, {2, 3}}}.check()
	require.Equal(t, [3]int{1}, over)
	over, _ = tally{{}: {{5, time.Hour}, {0, 1}, {2, 3}}}.check()
	require.Zero(t, over)
}

const noticeWait = 5 * time.Minute

func alone(t *testing.T, c config) *server {
	c.noticeWait = noticeWait
	s, err := newServer(t.Context(), c)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.budgets.Close()) })
	return s
}

type stillClock time.Time

func (c stillClock) Now() time.Time { return time.Time(c) }

func spent(t *testing.T, s *server) int64 {
	usage, err := s.budgets.Usage(t.Context(), "campaign-1000")
	require.NoError(t, err)
	return usage[0].Used
}

func TestRestartKeepsCapsAndBudgets(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	stopped, stop := context.WithCancel(t.Context())
	stop()
	midnight := time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC)
	s := alone(t, config{dir: dir, clock: stillClock(midnight.Add(-time.Second))})
	settled, err := s.auction(t.Context(), 5)
	require.NoError(t, err)
	require.NoError(t, s.settle(t.Context(), settled.ID, true, 2500))
	open, err := s.auction(t.Context(), 5)
	require.NoError(t, err)
	require.NoError(t, errors.Join(s.saveCaps(), s.budgets.Close()))

	// A save that fails leaves the last file whole.
	require.NoError(t, os.Mkdir(filepath.Join(dir, "caps.new"), 0o700))
	s.caps.Forget(5)
	require.Error(t, s.saveCaps())

	s = alone(t, config{dir: dir, clock: stillClock(midnight)})
	require.EqualValues(t, 5500, spent(t, s))
	require.ErrorIs(t, s.settle(t.Context(), settled.ID, true, 1), engine.ErrUnknownGrant)
	require.NoError(t, s.settle(t.Context(), open.ID, true, 2500))
	require.EqualValues(t, 5000, spent(t, s))
	campaign, _ := s.budgets.Tenant("campaign-1000")
	require.Contains(t, campaign.Start, "2026-01-01", "a restart on the next day moves no flight")
	require.Equal(t, []uint64{10_000}, s.caps.Capped(5, nil))
	require.NoError(t, s.budgets.Close())

	dir = t.TempDir()
	require.NoError(t, listenAndServe(stopped, "127.0.0.1:0", config{dir: dir, noticeWait: noticeWait}))
	require.FileExists(t, filepath.Join(dir, "budgets"))
	require.NoError(t, os.Truncate(filepath.Join(dir, "caps"), 15))
	require.ErrorContains(t, listenAndServe(stopped, "127.0.0.1:0", config{dir: dir, noticeWait: noticeWait}), filepath.Join(dir, "caps"))
}

func call(h http.Handler, method, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, target, nil))
	return w
}

func TestBidsAndNotices(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := alone(t, config{})
		h := s.handler()
		var bids [4]bid
		for i := range bids {
			require.NoError(t, json.NewDecoder(call(h, "POST", "/bid?bidder=north&user=5").Body).Decode(&bids[i]))
			require.EqualValues(t, 10_000+[]int{0, 0, 1, 2}[i], bids[i].Creative)
		}
		require.EqualValues(t, 8990, spent(t, s), "three bids are held")

		win := "/win?id=" + bids[0].ID
		require.Equal(t, http.StatusBadRequest, call(h, "POST", win+"&price=3001").Code)
		require.Equal(t, http.StatusBadRequest, call(h, "POST", win+"&price=-1").Code)
		time.Sleep(noticeWait - time.Second)
		require.Equal(t, http.StatusNoContent, call(h, "POST", win+"&price=2500").Code)
		require.Equal(t, http.StatusNotFound, call(h, "POST", win+"&price=2500").Code)
		require.Equal(t, http.StatusNotFound, call(h, "POST", "/loss?id="+bids[0].ID).Code)
		require.Equal(t, http.StatusNoContent, call(h, "POST", "/loss?id="+bids[2].ID).Code)
		require.Equal(t, []uint64{10_000}, s.caps.Capped(5, nil), "the campaign has room again")
		time.Sleep(2 * time.Second)
		require.EqualValues(t, 2500, spent(t, s), "only the win is charged")
		require.Equal(t, http.StatusNotFound, call(h, "POST", "/win?price=1&id="+bids[1].ID).Code, "its time is up")
		require.Equal(t, []uint64{10_000}, s.caps.Capped(5, nil), "a bid with no notice here may have won elsewhere")

		require.Equal(t, http.StatusBadRequest, call(h, "POST", "/bid?bidder=north&user=x").Code)
		require.Equal(t, http.StatusTooManyRequests, call(h, "POST", "/bid?bidder=nobody&user=1").Code)
		for range 25 {
			call(h, "POST", "/bid?bidder=south&user=1")
		}
		require.Contains(t, call(h, "GET", "/metrics").Body.String(), `weir_denials_total{engine="bidders",limit="qps",plan="small"} 5`)
		require.Equal(t, http.StatusOK, call(h, "GET", "/debug/pprof/heap").Code)
	})
}

func TestPacingPassesOverACampaignThatIsAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := alone(t, config{})
		won := map[uint64]int{}
		for user := range uint64(400) {
			b, err := s.auction(t.Context(), user*segmentCount)
			require.NoError(t, err)
			won[b.Campaign]++
		}
		require.Equal(t, map[uint64]int{1000: 334, 1001: 66}, won, "an hour of budget, and one grant")
	})
}

func TestOnlyABookedCampaignInItsFlightHasBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // it starts at midnight on a Saturday
		s := alone(t, config{})
		funded := func(campaign string) bool {
			res, err := s.budgets.Peek(t.Context(), engine.Request{Tenant: campaign, Cost: 1})
			require.NoError(t, err)
			return res.Allowed
		}
		require.True(t, funded("campaign-1000"))
		require.False(t, funded("campaign-100O"))
		require.False(t, funded("campaign-1009"), "outside office hours")
		time.Sleep((48 + 9) * time.Hour)
		require.True(t, funded("campaign-1009"))
		time.Sleep((14*24-48-9)*time.Hour - time.Second)
		require.True(t, funded("campaign-1000"))
		time.Sleep(time.Second)
		require.False(t, funded("campaign-1000"), "after the flight")
	})
}

func TestAnAlteredIDIsRefused(t *testing.T) {
	s := alone(t, config{key: "secret"})
	grant, err := s.reserve(t.Context(), s.segments[0].spends[0])
	require.NoError(t, err)
	_, signature, _ := strings.Cut(s.encode(receipt{Grant: grant, Price: 3000}), ".")
	otherKey := (&server{config: config{key: "guess"}}).encode(receipt{Grant: grant, Price: 9000})
	raised, _, _ := strings.Cut(otherKey, ".")
	for _, id := range []string{"", ".", grant, raised, otherKey, raised + "." + signature} {
		require.ErrorIs(t, s.settle(t.Context(), id, true, 9000), engine.ErrUnknownGrant, id)
	}
	require.EqualValues(t, 3000, spent(t, s))
}

// The user's two impressions are alike, so a second Undo would take the one that won.
func TestCopiesOfALossTakeBackOneImpression(t *testing.T) {
	s := alone(t, config{clock: stillClock(time.Now())})
	for round := range uint64(50) {
		user := round * segmentCount
		lost, err := s.auction(t.Context(), user)
		require.NoError(t, err)
		_, ok := s.caps.Take(user, lost.Creative)
		require.True(t, ok)
		var copies sync.WaitGroup
		for range 8 {
			copies.Go(func() { _ = s.settle(t.Context(), lost.ID, false, 0) }) // all but one may be refused
		}
		copies.Wait()
		for _, room := range []bool{true, false} {
			_, ok = s.caps.Take(user, lost.Creative)
			require.Equal(t, room, ok)
		}
	}
}

func TestStopLetsARequestFinish(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() {
		stopped <- new(server).serve(ctx, ln, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			stop()
			time.Sleep(50 * time.Millisecond)
			w.WriteHeader(http.StatusAccepted)
		}))
	}()
	resp, err := http.Get("http://" + ln.Addr().String())
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	require.Equal(t, http.StatusAccepted, resp.StatusCode)
	require.NoError(t, <-stopped)
}
