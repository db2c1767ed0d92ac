package main

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

var shortDrive = traffic{duration: 2 * time.Second, users: 2000, seed: 1}

func TestDriveKeepsTheCaps(t *testing.T) {
	d, err := newDriver(shortDrive)
	require.NoError(t, err)
	require.NoError(t, d.run(t.Context()))
	var report strings.Builder
	require.NoError(t, d.report(&report))
	require.Contains(t, report.String(), "violations   0 ")
	require.Contains(t, report.String(), "with 0 allocations")
	require.Positive(t, d.out.ads.atCap(hourlyCap), "the traffic must press on the caps")
}

func TestDriveNoticesALooseCap(t *testing.T) {
	d, err := newDriver(shortDrive)
	require.NoError(t, err)
	require.NoError(t, d.server.caps.hour.SetLimit(weir.SlidingLog(100, time.Hour)))
	require.NoError(t, d.server.caps.day.SetLimit(weir.SlidingLog(100, 24*time.Hour)))
	require.NoError(t, d.run(t.Context()))
	require.ErrorContains(t, d.report(io.Discard), "caps were exceeded")
}

func TestTallyCountsOnlyWhatIsCertain(t *testing.T) {
	require.Equal(t, 1, tally{{}: {{5, 9}, {0, 1}, {2, 3}}}.violations(2, 10))
	require.Equal(t, 0, tally{{}: {{5, 10}, {0, 1}, {2, 3}}}.violations(2, 10))
}

func TestDailyRefusalUndoesTheHourlyCharge(t *testing.T) {
	c, err := newCaps()
	require.NoError(t, err)
	key := pair{1, 2}
	require.True(t, c.day.AllowN(key, dailyCap))
	require.False(t, c.charge(key))
	require.EqualValues(t, hourlyCap, c.hour.Peek(key, 0).Remaining)
}

func call(h http.Handler, method, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, target, nil))
	return w
}

func TestBidsAndNotices(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := newServer(nil)
		require.NoError(t, err)
		h := s.handler()
		var bids [4]bid
		for i := range bids {
			require.NoError(t, json.NewDecoder(call(h, "POST", "/bid?bidder=north&user=5").Body).Decode(&bids[i]))
			require.EqualValues(t, i/hourlyCap, bids[i].Campaign)
		}
		spent := func() int64 {
			usage, err := s.budgets.engine.Usage(t.Context(), "campaign-0")
			require.NoError(t, err)
			return usage[0].Quota - usage[0].Remaining
		}
		require.EqualValues(t, 9000, spent(), "three bids are held")

		win := "/win?id=" + bids[0].ID
		require.Equal(t, http.StatusBadRequest, call(h, "POST", win+"&price=3001").Code)
		require.Equal(t, http.StatusBadRequest, call(h, "POST", win+"&price=-1").Code)
		require.Equal(t, http.StatusNoContent, call(h, "POST", win+"&price=2500").Code)
		require.Equal(t, http.StatusNotFound, call(h, "POST", win+"&price=2500").Code)
		time.Sleep(noticeTimeout + time.Second)
		require.EqualValues(t, 2500, spent(), "only the win is charged")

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
		s, err := newServer(nil)
		require.NoError(t, err)
		won := map[uint64]int{}
		for user := range uint64(400) {
			b, ok := s.auction(t.Context(), user*segmentCount)
			require.True(t, ok)
			won[b.Campaign]++
		}
		require.Equal(t, map[uint64]int{0: 1_000_000 / 3000, 1: 67}, won)
	})
}

func TestStopLetsARequestFinish(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() {
		stopped <- serve(ctx, ln, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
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
