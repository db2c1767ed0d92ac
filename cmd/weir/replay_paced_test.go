package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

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
