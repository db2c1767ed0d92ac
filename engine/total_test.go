package engine_test

import (
	"math"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

func (s *scene) topUp(units int64) {
	s.t.Helper()
	require.NoError(s.t, s.Credit(s.t.Context(), acme(0), "n", units))
}

func TestATotalNeverStartsAgain(t *testing.T) {
	s := newScene(t, onePlan(weighted("n", "total 10")))
	want := engine.Result{Allowed: true, Name: "n", Quota: 10, Remaining: 3, ResetAfter: weir.Never}
	assert.Equal(t, want, public(*s.allow(acme(7))))

	s.pass(3660 * day)
	s.Sweep()
	s.deny(acme(4), "n", weir.Never)
	assert.Equal(t, engine.Limited, s.deny(acme(11), "n", weir.Never).Reason(), "credit may yet come")
	s.allow(acme(3))
	s.deny(acme(1), "n", weir.Never)
}

func TestCreditAddsToATotalUntilAReset(t *testing.T) {
	s := newScene(t, onePlan(weighted("n", "total 0")))
	s.deny(acme(1), "n", weir.Never)
	s.topUp(500)
	s.Sweep()
	s.left(500)

	res := s.allow(acme(100))
	require.NoError(t, s.Settle(t.Context(), res, 600))
	s.topUp(150)
	s.left(50)
	s.set(engine.Tenant{Overrides: limits{"n": "total 20"}})
	s.left(70)

	res = s.allow(acme(70))
	require.NoError(t, s.Reset(t.Context(), acme(0), "n"))
	s.left(20)
	s.allow(acme(5))
	require.NoError(t, s.Cancel(t.Context(), res))
	s.left(15)
}

func TestHugeCreditDoesNotWrapOrAlert(t *testing.T) {
	r := engine.Rule{Name: "n", Limit: "total 1", Shadow: true, AlertAt: []int{10_000}}
	s := newScene(t, onePlan(r), engine.WithAlerts(func(a engine.Alert) { t.Errorf("an alert: %+v", a) }))
	s.topUp(math.MaxInt64)
	s.topUp(math.MaxInt64)
	s.allow(acme(1))
	s.left(1 << 61)
	require.NoError(t, s.Close())
}

func TestAParkedTotalOutlastsOtherLimitsAndARestart(t *testing.T) {
	file := engine.WithSnapshot(filepath.Join(t.TempDir(), "usage"), 0)
	p := onePlan(weighted("n", "total 0"))
	s := newScene(t, p, file)
	s.topUp(9)
	s.allow(acme(2))
	for i := range 40 {
		require.NoError(t, s.Reload(onePlan(rule(strconv.Itoa(i), "calendar 5/month"))))
		s.allow(acme(1))
	}
	require.NoError(t, s.Close())

	s = newSceneAt(t, s.Now().Add(400*day), p, file)
	s.left(7)
	require.NoError(t, s.Close())
}

func TestATotalAlertsOnItsNAndCredit(t *testing.T) {
	var got []engine.Alert
	r := engine.Rule{Name: "n", Limit: "total 10", Weighted: true, AlertAt: []int{80}}
	s := newScene(t, onePlan(r), engine.WithAlerts(func(a engine.Alert) { got = append(got, a) }))
	s.allow(acme(8))
	s.topUp(90)
	s.allow(acme(71))
	s.allow(acme(1))
	require.NoError(t, s.Close())
	assert.Equal(t, []engine.Alert{
		{Tenant: "acme", Name: "n", Percent: 80, Used: 8, Quota: 10},
		{Tenant: "acme", Name: "n", Percent: 80, Used: 80, Quota: 100},
	}, got)
}

func TestWaitDoesNotWaitForCredit(t *testing.T) {
	s := newScene(t, onePlan(rule("rate", "1/h"), rule("n", "total 1")))
	_, err := s.Wait(t.Context(), acme(1))
	require.NoError(t, err)
	res, err := s.Wait(t.Context(), acme(1))
	require.ErrorIs(t, err, weir.ErrLimited)
	assert.Equal(t, "n", res.Name)
	assert.Equal(t, weir.Never, res.RetryAfter)
	assert.False(t, s.AnyInLine())
}

func TestMistakesWithTotalAndKeep(t *testing.T) {
	const start = "plans:\n  p:\n    - name: n\n"
	for _, c := range []struct{ text, line, cause string }{
		{"      limit: total 5/month", "line 4", "n must be a whole number"},
		{"      limit: total -1", "line 4", "not negative"},
		{"      limit: total 9000000000000000000", "line 4", "2305843009213693951"},
		{"      limit: total 5\n      lockout: 1h", "line 5", "cannot have a lockout"},
		{"      limit: total 5\n      keep: true", "line 5", "this is a total limit"},
		{"      limit: fixed-window 5/h\n      keep: true", "line 5", "keep needs the periods of a calendar or paced limit"},
		{"      limit: calendar 5/day\n      keep: 2", "line 5", "true or false"},
		{"      limit: calendar 5/day\n      alert_at: [101]", "line 5", "only a shadow calendar or total"},
		{"      limit: paced 5/day\n      shadow: true\n      alert_at: [101]", "line 6", "only a shadow calendar or total"},
		{"      limit: total 5\n      shadow: true\n      alert_at: [10001]", "line 6", "from 1 to 10000"},
		{"      limit: calendar 5/day\n      keep: true\ntenants:\n  t:\n    plan: p\n    overrides:\n      n: 5/s", "line 10", "keep needs"},
	} {
		_, err := engine.ParsePolicy([]byte(start + c.text))
		assert.ErrorContains(t, err, c.line+":", c.text)
		assert.ErrorContains(t, err, c.cause, c.text)
	}
}
