package engine_test

import (
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

func TestAnAlertComesOnceUntilItIsArmedAgain(t *testing.T) {
	s, news := alerting(t, onePlan(engine.Rule{Name: "n", Limit: "calendar 10000/day", Weighted: true, AlertAt: []int{50}}))
	ctx := t.Context()
	// Each estimate crosses the mark, and each settlement goes back under it.
	hover := func(used int64) []engine.Alert {
		if used > 0 {
			s.allow(acme(used))
		}
		for range 5 {
			require.NoError(t, s.Settle(ctx, s.allow(acme(4096)), 50))
		}
		return news()
	}
	first := hover(2000)
	require.Len(t, first, 1)
	assert.Equal(t, utc(t, "2025-01-01 00:00"), first[0].Start)
	assert.Equal(t, utc(t, "2025-01-02 00:00"), first[0].End)
	assert.Empty(t, hover(0))

	require.NoError(t, s.Credit(ctx, acme(1), "n", 100))
	assert.Len(t, hover(0), 1, "after a Credit")
	require.NoError(t, s.Reset(ctx, acme(1), "n"))
	assert.Len(t, hover(2000), 1, "after a Reset")
	s.set(engine.Tenant{Overrides: limits{"n": "calendar 11000/day"}})
	assert.Len(t, hover(0), 1, "under another quota")
	s.pass(day)
	next := hover(2000)
	require.Len(t, next, 1, "in the next period")
	assert.Equal(t, first[0].End, next[0].Start)
}

func TestAnAlertFromASettlementHasThePresentPeriod(t *testing.T) {
	s, news := alerting(t, onePlan(alerted("calendar 10/day")))
	res := s.allow(acme(1))
	s.set(engine.Tenant{Zone: "Asia/Tokyo"})
	require.NoError(t, s.Settle(t.Context(), res, 8))
	alerts := news()
	require.Len(t, alerts, 1)
	assert.Equal(t, utc(t, "2025-01-01 15:00"), alerts[0].End)
}

func TestCloseSavesFirstAndWaitsOnlyForTheAlertsSoFar(t *testing.T) {
	path := filepath.Join(t.TempDir(), "usage.snap")
	synctest.Test(t, func(t *testing.T) {
		var handled atomic.Int64
		s := newScene(t, onePlan(alerted("calendar 10/day")), engine.WithSnapshot(path, 0), engine.WithAlerts(func(engine.Alert) {
			time.Sleep(200 * time.Millisecond)
			handled.Add(1)
		}))
		alert := func(i int) { s.allow(engine.Request{Tenant: strconv.Itoa(i), Cost: 8}) }
		alert(0)
		closed := make(chan int64, 1)
		go func() {
			assert.NoError(t, s.Close())
			closed <- handled.Load()
		}()
		synctest.Wait()
		assert.Empty(t, closed)
		saved, _ := os.ReadFile(path)
		copied := filepath.Join(t.TempDir(), "copy.snap")
		assert.NoError(t, os.WriteFile(copied, saved, 0o600))

		for i := range 20 {
			time.Sleep(150 * time.Millisecond)
			alert(1 + i)
		}
		assert.EqualValues(t, 1, <-closed)
		time.Sleep(time.Minute) // for the other alerts
		restored := newScene(t, onePlan(alerted("calendar 10/day")), engine.WithSnapshot(copied, 0))
		assert.EqualValues(t, 8, restored.used(engine.Request{Tenant: "0"}))
	})
}
