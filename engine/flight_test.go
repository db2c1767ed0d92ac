package engine_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

// campaign is an engine with one tenant in Vienna, on a clock that the test sets.
type campaign struct {
	*engine.Engine
	t     testing.TB
	mu    sync.Mutex // an engine that saves reads the clock in the background
	now   time.Time
	spent int64
}

func (c *campaign) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

func (c *campaign) set(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = now
}

func inVienna(t testing.TB, text string) time.Time {
	zone, err := time.LoadLocation("Europe/Vienna")
	require.NoError(t, err)
	at, err := time.ParseInLocation("2006-01-02 15:04", text, zone)
	require.NoError(t, err)
	return at
}

func campaignPolicy(limit string, settings engine.Tenant) *engine.Policy {
	settings.Plan, settings.Zone = "p", "Europe/Vienna"
	return &engine.Policy{
		Plans:   map[string][]engine.Rule{"p": {{Name: "b", Limit: limit, Weighted: true}}},
		Tenants: map[string]engine.Tenant{"c": settings},
	}
}

func newCampaign(t testing.TB, now, limit string, settings engine.Tenant, options ...engine.Option) *campaign {
	c := &campaign{t: t, now: inVienna(t, now)}
	e, err := engine.New(campaignPolicy(limit, settings), append(options, engine.WithClock(c))...)
	require.NoError(t, err)
	c.Engine = e
	return c
}

func (c *campaign) bid(cost int64) engine.Result {
	res, err := c.Take(c.t.Context(), engine.Request{Tenant: "c", Cost: cost})
	if err != nil {
		c.t.Fatal(err)
	}
	if res.Allowed {
		c.spent += cost
	}
	return res
}

// bidUntil takes all that it can every five minutes, and tells granted of each grant. It skips longer waits.
func (c *campaign) bidUntil(end string, granted func()) {
	for last := inVienna(c.t, end); c.now.Before(last); {
		res := c.bid(5)
		switch {
		case !res.Allowed:
			c.set(c.now.Add(min(max(res.RetryAfter, 5*time.Minute), last.Sub(c.now))))
		case granted != nil:
			granted()
		}
	}
}

func (c *campaign) update(f func(*engine.Tenant)) {
	require.NoError(c.t, c.UpdateTenant(c.t.Context(), "c", func(t *engine.Tenant) error {
		f(t)
		return nil
	}))
}

func (c *campaign) used() int64 {
	usage, err := c.Usage(c.t.Context(), "c")
	require.NoError(c.t, err)
	return usage[0].Used
}

// springSale has the change to summer time, on March 28.
func springSale() engine.Tenant {
	return engine.Tenant{Start: "2027-03-25", End: "2027-03-30 12:00", Hours: []string{"mon-fri 09:00-17:00", "sat 22:00-04:00 weight=2"}}
}

func springSaleWeight(at time.Time) int {
	switch day, hour := at.Weekday(), at.Hour(); {
	case day == time.Saturday && hour >= 22, day == time.Sunday && hour < 4:
		return 2
	case day >= time.Monday && day <= time.Friday && hour >= 9 && hour < 17:
		return 1
	}
	return 0
}

func TestFlightFollowsItsLine(t *testing.T) {
	const n, minutes = 3700, (8 + 8 + 2*5 + 8 + 3) * 60 // the night has five hours
	c := newCampaign(t, "2027-03-24 12:00", "paced 3700/flight ahead=30m", springSale())
	start, end := inVienna(t, "2027-03-25 00:00"), inVienna(t, "2027-03-30 12:00")
	var passed int64
	for ; c.now.Before(end.Add(24 * time.Hour)); c.set(c.now.Add(10 * time.Minute)) {
		weight := int64(springSaleWeight(c.now))
		if c.now.Before(start) || !c.now.Before(end) {
			weight = 0
		}
		before := c.spent
		for c.bid(5).Allowed {
			require.LessOrEqual(t, c.spent, min(n*(passed+30)/minutes+5, n), c.now)
		}
		if weight == 0 {
			require.Equal(t, before, c.spent, c.now)
		} else {
			require.GreaterOrEqual(t, c.spent, n*passed/minutes, c.now)
		}
		passed += 10 * weight
	}
	assert.EqualValues(t, minutes, passed)
	assert.EqualValues(t, n, c.spent)
}

func TestFlightDeliversThroughChanges(t *testing.T) {
	for name, change := range map[string]struct {
		do   func(c *campaign)
		want int64
	}{
		"pause":       {func(c *campaign) { c.set(inVienna(t, "2027-03-29 10:00")) }, 2000},
		"later end":   {func(c *campaign) { c.update(func(s *engine.Tenant) { s.End = "2027-03-31" }) }, 2000},
		"earlier end": {func(c *campaign) { c.update(func(s *engine.Tenant) { s.End = "2027-03-29" }) }, 2000},
		"later start": {func(c *campaign) { c.update(func(s *engine.Tenant) { s.Start = "2027-03-29" }) }, 2000},
		"raised":      {func(c *campaign) { c.update(func(s *engine.Tenant) { s.Overrides["b"] = "paced 3000/flight" }) }, 3000},
		"lowered":     {func(c *campaign) { c.update(func(s *engine.Tenant) { s.Overrides["b"] = "paced 1500/flight" }) }, 1500},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCampaign(t, "2027-03-25 15:00", "paced 2000/flight", springSale()) // a late start
			open := func() { require.Positive(t, springSaleWeight(c.now), c.now) }
			c.bidUntil("2027-03-26 12:00", open)
			change.do(c)
			before := c.spent
			c.bidUntil(c.now.Add(2*time.Minute).Format("2006-01-02 15:04"), open)
			assert.Less(t, c.spent-before, change.want/25, "the rest is spread")
			c.bidUntil("2027-04-01 12:00", open)
			assert.GreaterOrEqual(t, c.spent, change.want*99/100)
			assert.LessOrEqual(t, c.spent, change.want)
		})
	}
}

func TestWeightsDeliverADayThatEndsQuietly(t *testing.T) {
	c := newCampaign(t, "2027-03-01 00:00", "paced 5000/day", engine.Tenant{Hours: []string{"00:00-18:00", "18:00-24:00 weight=0.05"}})
	c.bidUntil("2027-03-01 18:00", nil)
	for range 6 {
		c.bid(5)
		c.set(c.now.Add(time.Hour))
	}
	assert.GreaterOrEqual(t, c.spent, int64(4950))
	assert.LessOrEqual(t, c.spent, int64(5000))
}

func TestRetryAfterIsTheNextOpening(t *testing.T) {
	c := newCampaign(t, "2027-03-01 00:00", "paced 100/day ahead=1d", springSale())
	for _, step := range [][2]string{
		{"2027-03-01 00:00", "2027-03-25 09:00"},
		{"2027-03-25 09:00", "2027-03-26 09:00"}, // the day's budget is spent
		{"2027-03-26 17:00", "2027-03-27 22:00"},
		{"2027-03-28 04:00", "2027-03-29 09:00"},
	} {
		c.set(inVienna(t, step[0]))
		opens := inVienna(t, step[1])
		require.Equal(t, opens.Sub(c.now), c.bid(1).RetryAfter, step)
		c.set(opens.Add(-1))
		require.Equal(t, time.Nanosecond, c.bid(1).RetryAfter, step)
		c.set(opens)
		require.True(t, c.bid(100).Allowed, step)
	}
	c.set(inVienna(t, "2027-03-30 12:00"))
	res, err := c.Wait(t.Context(), engine.Request{Tenant: "c"})
	require.ErrorIs(t, err, weir.ErrLimited)
	assert.Equal(t, weir.Never, res.RetryAfter)
	assert.Zero(t, res.Available())
}

func TestNewHoursAreUsedThoughTheLeadReachedOverThem(t *testing.T) {
	c := newCampaign(t, "2027-03-26 09:00", "paced 2000/flight ahead=6h", engine.Tenant{Start: "2027-03-26", End: "2027-03-30", Hours: []string{"mon-fri 09:00-17:00"}})
	c.bidUntil("2027-03-26 17:00", nil)
	c.update(func(s *engine.Tenant) { s.Hours = []string{"09:00-17:00"} })
	before := c.spent
	c.bidUntil("2027-03-27 10:00", nil)
	assert.Greater(t, c.spent, before)
}

func TestFlightOutlastsItsEndAndARestart(t *testing.T) {
	listed := engine.Tenant{Start: "2027-01-01", End: "2027-01-02"}
	saving := engine.WithSnapshot(filepath.Join(t.TempDir(), "usage"), time.Hour)
	c := newCampaign(t, "2027-03-25 09:00", "paced 2000/flight", listed, saving)
	defer func() { assert.NoError(t, c.Close()) }()
	sale := springSale()
	c.update(func(s *engine.Tenant) { s.Start, s.End, s.Hours = sale.Start, sale.End, sale.Hours })
	res := c.bid(500)
	id, err := c.Detach(t.Context(), &res, 24*time.Hour, engine.KeepCharge)
	require.NoError(t, err)
	wait := c.bid(1).RetryAfter
	want, _ := c.Tenant("c")
	assert.Equal(t, sale.Hours, want.Hours)

	restart := func() {
		require.NoError(t, c.Close())
		c.Engine, err = engine.New(campaignPolicy("paced 2000/flight", listed), saving, engine.WithClock(c))
		require.NoError(t, err)
	}
	restart()
	got, _ := c.Tenant("c")
	assert.Equal(t, want, got)
	assert.Equal(t, wait, c.bid(1).RetryAfter)

	c.update(func(s *engine.Tenant) { s.End = "2027-03-25 10:00" })
	c.set(inVienna(t, "2027-03-25 20:00"))
	res, err = c.Attach(t.Context(), id)
	require.NoError(t, err)
	require.NoError(t, c.Settle(t.Context(), &res, 300))

	c.set(inVienna(t, "2029-03-26 09:00"))
	restart()
	assert.Equal(t, weir.Never, c.bid(1).RetryAfter)
	c.update(func(s *engine.Tenant) { s.End = "2029-03-27" })
	assert.EqualValues(t, 300, c.used())
	c.spent = 0
	c.bidUntil("2029-03-28 00:00", nil)
	assert.EqualValues(t, 1700, c.spent)
}

func TestScheduleMistakesHaveTheirLines(t *testing.T) {
	const head = "plans:\n  p: [{name: b, limit: paced 9/flight}]\ntenants:\n  c:\n    plan: p\n"
	const dated = head + "    start: 2027-03-01\n    end: 2027-03-02T12:00:00Z\n"
	for text, want := range map[string]string{
		head:                             "line 4: .* needs both start and end",
		head + "    start: 2027-03-01\n": "line 4: .* needs both start and end",
		head + "    start: 2027-02-29\n": "line 6: .*start: February 2027 has no day 29",
		head + "    start: 2027-03-02\n    end: 2027-03-01\n":                "line 7: .*end: .* is not after the start",
		head + "    start: 2027-03-02\n    end: 2072-03-01\n":                "line 7: .* 10 years at most",
		dated + "    hours:\n      - 09:00-17:00\n      - tue 16:00-18:00\n": "line 10: .*hours.1: .* overlaps .* on Tuesday",
		dated + "    hours: [mon,tue 09:00-17:00]\n":                         "line 8: .* in quotes if it has a comma",
		dated + "    hours: []\n":                                            "line 8: .* the list is empty",
		dated + "    hours: sat 09:00-17:00\n":                               "line 8: .* none of the hours",
		dated + "default_plan: p\n":                                          "line 8: default_plan: .* is per flight",
		dated + "global: [{name: g, limit: paced 9/flight}]\n":               "line 8: .* a global limit cannot be per flight",
		dated + "    overrides: {b: calendar 9/flight}\n":                    "line 8: .* or paced n/flight",
		"plans:\n  p:\n    - {name: b, limit: paced 9/flight, keep: true}\n": "line 3: .* needs no keep",
	} {
		_, err := engine.ParsePolicy([]byte(text))
		require.Error(t, err, text)
		assert.Regexp(t, want, err.Error())
	}
	p, err := engine.ParsePolicy([]byte(dated))
	require.NoError(t, err)
	assert.Equal(t, engine.Tenant{Plan: "p", Start: "2027-03-01", End: "2027-03-02T12:00:00Z"}, p.Tenants["c"])
}

func TestTheAdsPageDeniesUnknownCampaigns(t *testing.T) {
	page, err := os.ReadFile("../docs/ads.md")
	require.NoError(t, err)
	p, err := engine.ParsePolicy(regexp.MustCompile("(?s)## Pacing.*?```yaml\n(.*?)```").FindSubmatch(page)[1])
	require.NoError(t, err)
	e, err := engine.New(p, engine.WithClock(&campaign{now: inVienna(t, "2027-03-01 10:00")}))
	require.NoError(t, err)
	reason := func(tenant string) engine.Reason {
		res, err := e.Take(t.Context(), engine.Request{Tenant: tenant})
		require.NoError(t, err)
		return res.Reason()
	}
	assert.Equal(t, engine.Granted, reason("spring-sale"))
	assert.Equal(t, engine.UnknownTenant, reason("sprnig-sale"))
	require.NoError(t, e.DeleteTenant("spring-sale"))
	assert.Equal(t, engine.UnknownTenant, reason("spring-sale"))
}

func TestTakeWithHoursAllocatesNothing(t *testing.T) {
	c := newCampaign(t, "2027-03-25 10:00", "paced 1000000/day", springSale())
	assert.Zero(t, testing.AllocsPerRun(100, func() { c.bid(1) }))
	assert.EqualValues(t, 101, c.spent)
}

// BenchmarkPacedHours times a Take with hours and one without, in short rounds that take turns.
func BenchmarkPacedHours(b *testing.B) {
	for path, limit := range map[string]string{"grant": "paced 1000000000000/day ahead=31d", "deny": "paced 2/month ahead=0"} {
		b.Run("path="+path, func(b *testing.B) {
			p := campaignPolicy(limit, engine.Tenant{Hours: []string{"00:00-09:00", "09:00-09:01 weight=3", "09:01-24:00 weight=2"}})
			p.Tenants["plain"] = engine.Tenant{Plan: "p", Zone: "Europe/Vienna"}
			e, err := engine.New(p)
			require.NoError(b, err)
			const calls = 256
			var rounds [2][]time.Duration
			var granted int
			for b.Loop() {
				for i, tenant := range [...]string{"plain", "c"} {
					start := time.Now()
					for range calls {
						if res, _ := e.Take(b.Context(), engine.Request{Tenant: tenant}); res.Allowed {
							granted++
						}
					}
					rounds[i] = append(rounds[i], time.Since(start))
				}
			}
			for i, name := range [...]string{"plain", "hours"} {
				slices.Sort(rounds[i])
				b.ReportMetric(float64(rounds[i][b.N/2])/calls, fmt.Sprintf("%s-ns/take", name))
			}
			b.ReportMetric(float64(granted)/float64(2*calls*b.N), "granted")
		})
	}
}
