package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func globalPolicy(t *testing.T, fields string) string {
	return named(t, "p.yaml", "{default_plan: p, plans: {p: []}, global: [{name: g, "+fields+"}]}")
}

func TestReplayComparesWithAndWithoutFair(t *testing.T) {
	var log strings.Builder
	log.WriteString("time,key,user\n")
	for ms := range 10_000 {
		fmt.Fprintf(&log, "%d.%03d,flood,u%d\n", 1+ms/1000, ms%1000, ms%3)
		if ms%100 == 55 {
			fmt.Fprintf(&log, "%d.%03d,quiet,u\n", 1+ms/1000, ms%1000)
		}
	}
	args := []string{"-tenant", "key", "-subject", "user", file(t, log.String()), "-policy"}
	plain, _ := replayJSON(t, append(args, globalPolicy(t, "limit: 100/s"))...)
	assert.Nil(t, plain.Limits[0].Policy.Fair)

	result, stderr := replayJSON(t, append(args, globalPolicy(t, "limit: 100/s, fair: true, weights: {p: 1}"))...)
	assert.Empty(t, stderr)
	shares := result.Limits[0].Policy.Fair
	require.Len(t, shares.Tenants, 2, "subjects are summed")
	flood, quiet := shares.Tenants[0], shares.Tenants[1]
	if flood.Tenant != "flood" {
		flood, quiet = quiet, flood
	}
	assert.Equal(t, []int64{10_000, 100}, []int64{flood.Requests, quiet.Requests})
	assert.Equal(t, result.Limits[0].Allowed, flood.With+quiet.With)
	assert.Equal(t, plain.Limits[0].Allowed, flood.Without+quiet.Without)
	assert.Less(t, quiet.Without, int64(10))
	assert.Greater(t, quiet.With, int64(90))
	assert.Equal(t, []int64{1, 1}, []int64{shares.Gained, shares.Lost})
}

func TestReplayBoundsItsListOfShares(t *testing.T) {
	var log strings.Builder
	log.WriteString("time,key\n1,<b>\x1b\n1,<b>\x1b\n")
	for i := range 1099 {
		fmt.Fprintf(&log, "2,t%d\n", i)
	}
	page := filepath.Join(t.TempDir(), "r.html")
	args := []string{"-tenant", "key", "-html", page, "-policy", globalPolicy(t, "limit: 100000/s, fair: true"), file(t, log.String())}
	result, _ := replayJSON(t, args...)
	shares := result.Limits[0].Policy.Fair
	assert.Len(t, shares.Tenants, 1000)
	assert.Equal(t, []int64{100, 100, 100}, []int64{shares.OtherTenants, shares.Others.With, shares.Others.Without})

	_, stdout, _ := command(append([]string{"replay"}, args...)...)
	assert.Regexp(t, `WITH FAIR +TENANT\n2 +2 +2 +"<b>\\x1b"\n(1 +1 +1 +t\d+\n){19}1080 +1080 +1080 +\(1080 others\)\n`, stdout)
	html, err := os.ReadFile(page)
	require.NoError(t, err)
	assert.Contains(t, string(html), "1,080 → 1,080 of 1,080")
	assert.Contains(t, string(html), "&lt;b&gt;")
}

func TestReplayWarnsThatInFlightLimitsNeverFill(t *testing.T) {
	policy := globalPolicy(t, "limit: in-flight auto max=1, fair: true")
	result, stderr := replayJSON(t, "-tenant", "key", "-policy", policy, file(t, "time,key\n1,a\n1,b\n1,a\n"))
	assert.Zero(t, result.Limits[0].Denied)
	assert.Nil(t, result.Limits[0].Policy.Fair)
	assert.Contains(t, stderr, "never fills or moves")
	assert.Contains(t, stderr, "fair changes nothing there")
}
