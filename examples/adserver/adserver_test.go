package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDriveKeepsTheCaps(t *testing.T) {
	d := &driver{duration: 2 * time.Second, users: 2000, seed: 1}
	var report strings.Builder
	require.NoError(t, d.run(t.Context(), &report))
	require.Contains(t, report.String(), "violations   [0 0 0] ")
}

// With the clock still, one user presses on every level.
func TestTallyNoticesALooseCapAtEachLevel(t *testing.T) {
	for loose, ids := range [][2]uint64{{10_000, 20_000}, {1000, 10_000}, {100, 1000}, {}} {
		d := &driver{duration: time.Second, users: 1}
		require.NoError(t, d.prepare())
		_, items := newCatalog()
		for i, item := range items {
			if item.ID >= ids[0] && item.ID < ids[1] {
				items[i].Caps = nil
			}
		}
		require.NoError(t, d.server.caps.Update(items))
		site, r := httptest.NewServer(d.server.handler()), rand.New(rand.NewPCG(1, 2))
		t.Cleanup(site.Close)
		for range 100 {
			require.NoError(t, d.auction(site, r, 0))
		}
		over, full := d.ads.check()
		for level := range over {
			require.Equal(t, level == loose, over[level] > 0, "level %d, with %d loose", level, loose)
		}
		if err := d.report(io.Discard, time.Second); loose < len(over) {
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

func spent(t *testing.T, s *server) int64 {
	usage, err := s.budgets.Usage(t.Context(), "campaign-1000")
	require.NoError(t, err)
	return usage[0].Used
}

func TestRestartKeepsCapsAndBudgets(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	stopped, stop := context.WithCancel(t.Context())
	stop()
	still := new(driver)
	s, err := newServer(still, dir)
	require.NoError(t, err)
	for range 2 {
		b, err := s.auction(t.Context(), 5)
		require.NoError(t, err)
		require.NoError(t, s.settle(b.ID, true, 2500))
	}
	require.NoError(t, errors.Join(s.saveCaps(), s.budgets.Close()))

	// A save that fails leaves the last file whole.
	require.NoError(t, os.Mkdir(filepath.Join(dir, "caps.new"), 0o700))
	s.caps.Forget(5)
	require.Error(t, s.saveCaps())

	s, err = newServer(still, dir)
	require.NoError(t, err)
	require.EqualValues(t, 5000, spent(t, s))
	require.Equal(t, []uint64{10_000}, s.caps.Capped(5, nil))
	require.NoError(t, s.budgets.Close())

	dir = t.TempDir()
	require.NoError(t, listenAndServe(stopped, "127.0.0.1:0", dir))
	require.FileExists(t, filepath.Join(dir, "budgets"))
	require.NoError(t, os.Truncate(filepath.Join(dir, "caps"), 15))
	require.ErrorContains(t, listenAndServe(stopped, "127.0.0.1:0", dir), filepath.Join(dir, "caps"))
}

func call(h http.Handler, method, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, target, nil))
	return w
}

func TestBidsAndNotices(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := newServer(nil, "")
		require.NoError(t, err)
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
		require.Equal(t, http.StatusNoContent, call(h, "POST", win+"&price=2500").Code)
		require.Equal(t, http.StatusNotFound, call(h, "POST", win+"&price=2500").Code)
		require.Equal(t, http.StatusNotFound, call(h, "POST", "/loss?id="+bids[0].ID).Code)
		require.Equal(t, http.StatusNoContent, call(h, "POST", "/loss?id="+bids[2].ID).Code)
		require.Equal(t, []uint64{10_000}, s.caps.Capped(5, nil), "the campaign has room again")
		time.Sleep(noticeTimeout + time.Second)
		require.EqualValues(t, 2500, spent(t, s), "only the win is charged")
		require.Empty(t, s.caps.Capped(5, nil))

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
		s, err := newServer(nil, "")
		require.NoError(t, err)
		won := map[uint64]int{}
		for user := range uint64(400) {
			b, err := s.auction(t.Context(), user*segmentCount)
			require.NoError(t, err)
			won[b.Campaign]++
		}
		require.Equal(t, map[uint64]int{1000: 334, 1001: 66}, won, "an hour of budget, and one grant")
	})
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
