package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/cmd/weir/internal/replay"
)

func TestBudgetsAreSummed(t *testing.T) {
	policy := named(t, "p.yaml", `
default_plan: p
global: [{name: all, limit: paced 1000/week ahead=168h, weighted: true}]
plans:
  p:
    - {name: Day, limit: paced 100/day ahead=0s, weighted: true}
    - {name: each, limit: paced 100/day ahead=24h, per: subject}
  q: [{name: day, limit: calendar 5/day, weighted: true}]
tenants:
  east: {plan: q, zone: Asia/Tokyo, overrides: {DAY: paced 40/day}}
  plain: {plan: q}`)
	// The week starts on the 5th. a is denied once, and silent on the 6th. Tokyo's day ends at 15:00.
	args := []string{"-policy", policy, "-tenant", "t", "-cost", "c", file(t, `time,t,c
2026-01-05 00:00:00,a,50
2026-01-05 01:00:00,a,1
2026-01-05 14:00:00,east,10
2026-01-05 16:00:00,east,20
2026-01-05 17:00:00,plain,5
2026-01-07 12:00:00,a,25
`)}
	result, _ := replayJSON(t, args...)
	got := result.Limits[0].Policy.Budgets
	require.Len(t, got, 3)
	assert.InDelta(t, 1000*2.5/7, got[0].Due, 1e-6)
	assert.Equal(t, []replay.Budget{
		{Name: "all", Budget: 1000, Spent: 110, Due: got[0].Due, Percent: 11},
		{Plan: "p", Name: "Day", Budget: 200, Spent: 75, Due: 150, Percent: 37.5},
		{Plan: "q", Name: "day", Budget: 80, Spent: 30, Due: 80, Percent: 37.5},
	}, got)

	_, stdout, _ := command(append([]string{"replay"}, args...)...)
	assert.Contains(t, stdout, "delivered 37.5% of the budget under the limit Day of plan p: 75 of 200, with the even line at 75.0% when the log ends.")
	assert.Contains(t, stdout, "of plan q: 30 of 80.")
	_, stdout, _ = command("check", policy)
	assert.Contains(t, stdout, "paced 100/day ahead=0s")
}

func TestTheBusiestBudgetsArePlotted(t *testing.T) {
	policy := named(t, "p.yaml", `{default_plan: p, plans: {p: [{name: day, limit: paced 960/day ahead=0s}, {name: none, limit: paced 0/day, shadow: true}]}}`)
	traffic, page := "time,t\n", filepath.Join(t.TempDir(), "r.html")
	for i := range 5 {
		traffic += fmt.Sprintf("2026-01-04 10:00:00,quiet%d\n", i)
	}
	traffic += "2026-01-04 10:00:00,<img>\n"
	for minute := 12 * 60; minute < 24*60; minute++ {
		traffic += fmt.Sprintf("2026-01-05 %02d:%02d:00,<img>\n", minute/60, minute%60)
	}
	status, _, stderr := command("replay", "-policy", policy, "-tenant", "t", "-html", page, file(t, traffic))
	require.Zero(t, status, stderr)
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	html := string(text)
	assert.Equal(t, 3, strings.Count(html, `class="spending"`))
	assert.Contains(t, html, "by <bdi>&lt;img&gt;</bdi>: 720 of 960")
	assert.Contains(t, html, "By 2026-01-05 12:00:00: 0 spent, 480 on the even line")
	assert.Contains(t, html, "By 2026-01-05 18:00:00: 360 spent, 720 on the even line")
	assert.NotRegexp(t, `<img|NaN|ZgotmplZ`, html)
}

func TestFlightsAndHoursShapeTheLine(t *testing.T) {
	policy := named(t, "p.yaml", `
plans:
  flight: [{name: flight, limit: paced 240/flight ahead=0s}]
  daily: [{name: day, limit: paced 80/day ahead=0s}]
tenants:
  sale: {plan: flight, zone: Europe/Vienna, start: 2026-01-09, end: 2026-01-12, hours: [mon-fri 09:00-17:00, sat 10:00-14:00 weight=2]}
  office: {plan: daily, hours: [mon-fri 09:00-17:00]}
  over: {plan: flight, start: 2020-01-01, end: 2025-01-01}
  long: {plan: flight, start: 2020-01-01, end: 2029-01-01}`)
	// The log runs from Thursday, before the sale, to the middle of its Monday.
	traffic, page := "time,t\n2026-01-08 00:00:00,over\n", filepath.Join(t.TempDir(), "r.html")
	end := time.Date(2026, 1, 12, 12, 0, 0, 0, time.UTC)
	for at := end.Add(-108 * time.Hour); !at.After(end); at = at.Add(3 * time.Minute) {
		traffic += fmt.Sprintf("%s,sale\n%[1]s,office\n", at.Format(time.DateTime))
	}
	args := []string{"-policy", policy, "-tenant", "t", "-html", page, file(t, traffic)}
	result, _ := replayJSON(t, args...)
	got := result.Limits[0].Policy.Budgets
	require.Len(t, got, 2)
	flight, daily := got[0], got[1]
	assert.EqualValues(t, 240, flight.Budget, "a flight that is over has no budget")
	assert.InDelta(t, 80+80+40, flight.Due, 1e-6)
	assert.EqualValues(t, 240, daily.Budget, "nor has the weekend")
	assert.InDelta(t, 80+80+30, daily.Due, 1e-6)
	for _, b := range got {
		assert.InDelta(t, b.Due, b.Spent, 1, b.Name)
	}

	_, stdout, _ := command(append([]string{"replay"}, args...)...)
	assert.Contains(t, stdout, "with the scheduled line at 83.3% when the log ends")
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	html := string(text)
	assert.Equal(t, 2, strings.Count(html, "Scheduled line"))
	assert.Contains(t, html, "By 2026-01-09 08:00:00: 0 spent, 0 on the scheduled line")
	assert.Contains(t, html, "By 2026-01-10 11:00:00: 120 spent, 120 on the scheduled line")
	assert.Contains(t, html, "By 2026-01-11 12:00:00: 160 spent, 160 on the scheduled line")
	assert.Contains(t, html, "L100.00 113.33L101.04 113.33", "the line is flat on Friday night, at a third")
	assert.NotRegexp(t, `NaN|ZgotmplZ`, html)

	// Nanoseconds times steps would overflow in a flight of years.
	result, _ = replayJSON(t, "-policy", policy, "-tenant", "t", "-html", page, file(t, "time,t\n2028-12-31 12:00:00,long\n"))
	assert.InDelta(t, 240, result.Limits[0].Policy.Budgets[0].Due, 1)
	text, err = os.ReadFile(page)
	require.NoError(t, err)
	assert.Contains(t, string(text), "By 2029-01-02 00:00:00: 1 spent, 240 on the scheduled line")
	assert.Equal(t, 1, strings.Count(string(text), ": 1 spent"))
}
