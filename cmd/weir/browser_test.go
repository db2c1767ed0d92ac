package main

import (
	"context"
	"encoding/json"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/testing/testenv"
)

// inspector frames the report, which can run no script, and writes down what was drawn.
const inspector = `<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,"><pre></pre>
<iframe src="/report" width="1300" height="900" onload="
	const page = this.contentDocument, all = (within, what) => [...within.querySelectorAll(what)];
	document.querySelector('pre').textContent = JSON.stringify({
		Foreign: all(page, 'script, img, iframe, [onerror]').length,
		Overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
		Cards: all(page, 'section').map(card => ({
			Text: card.innerText,
			Top: card.offsetTop,
			Left: card.offsetLeft,
			Heights: ['offered', 'allowed', 'denied'].map(name => card.querySelector('path.' + name).getBBox().height),
			Tips: all(card, 'title').map(tip => tip.textContent),
			PeakBars: all(card, '.peak .bar').map(bar => bar.getBoundingClientRect().width),
			Keys: all(card, '.keys bdi').map(key => key.textContent),
		})),
	})"></iframe>`

type drawn struct {
	Foreign   int
	Overflows bool
	Cards     []struct {
		Text              string
		Top, Left         int
		Heights, PeakBars []float64
		Tips, Keys        []string
	}
}

// inChromium replays with args, and opens the report.
func inChromium(t *testing.T, args ...string) (page drawn) {
	chromium, report := testenv.Program(t, "chromium"), filepath.Join(t.TempDir(), "report.html")
	status, _, stderr := command(append([]string{"replay", "-html", report}, args...)...)
	require.Zero(t, status, stderr)
	text, err := os.ReadFile(report)
	require.NoError(t, err)
	assert.NotRegexp(t, `https?:|url\(|@import`, string(text))

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/":
			_, _ = io.WriteString(w, inspector)
		case "/report":
			_, _ = w.Write(text)
		default:
			t.Errorf("the report asked for %s", r.URL)
		}
	}))
	defer server.Close()
	// Chromium's helpers may still be writing here when it exits, which would fail t.TempDir.
	profile, err := os.MkdirTemp("", "chromium")
	require.NoError(t, err)
	defer func() { _ = os.RemoveAll(profile) }()
	flags := []string{
		"--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--user-data-dir=" + profile, "--dump-dom",
	}
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox") // it does not start as root without this
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	dom, err := exec.CommandContext(ctx, chromium, append(flags, server.URL)...).Output()
	require.NoError(t, err)
	found := regexp.MustCompile(`(?s)<pre>(.*?)</pre>`).FindSubmatch(dom)
	require.NotNil(t, found, "%s", dom)
	require.NoError(t, json.Unmarshal([]byte(html.UnescapeString(string(found[1]))), &page))
	assert.Zero(t, page.Foreign)
	assert.False(t, page.Overflows)
	return page
}

func TestReportInABrowser(t *testing.T) {
	const script, image = "<script>alert(1)</script>", "</bdi><img src=/leak onerror=alert(1)>"
	traffic := "time,k\n" + strings.Repeat("59,"+script+"\n", 4) + strings.Repeat("60,"+script+"\n", 2) +
		strings.Repeat("62,"+image+"\n63,\x1b[2J\u202e\n64,"+strings.Repeat("w", 500)+"\n", 3)
	page := inChromium(t, file(t, traffic), "-key", "k", "-limit", "fixed-window 2/m", "-limit", "sliding-log 2/m", "-limit", "9/m")
	require.Len(t, page.Cards, 3)
	fixed, log, loose := page.Cards[0], page.Cards[1], page.Cards[2]
	assert.True(t, fixed.Top == log.Top && fixed.Left < log.Left, "side by side")

	assert.Contains(t, fixed.Text, "10 allowed, 5 denied (33.3%)")
	assert.Equal(t, []float64{170, 85, 85}, fixed.Heights, "4 offered, of which 2 are allowed, on an axis up to 4")
	assert.Equal(t, []float64{170, 170, 0}, loose.Heights)
	assert.Equal(t, "1970-01-01 00:01:00: 2 offered, 0 allowed, 2 denied", log.Tips[1])
	assert.InDelta(t, 2, fixed.PeakBars[0]/fixed.PeakBars[1], 0.05, "the fixed window's edge")
	assert.InDelta(t, 1, log.PeakBars[0]/log.PeakBars[1], 0.05)
	assert.Equal(t, []string{script, `"\x1b[2J\u202e"`, image, strings.Repeat("w", 500)}, fixed.Keys)
}

func TestPolicyReportInABrowser(t *testing.T) {
	policy := named(t, "p.yaml", strings.Replace(trialPolicy, "name: user", "name: <img src=/leak>", 1))
	page := inChromium(t, "-policy", policy, "-tenant", "org", "-subject", "user", "-route", "path", "-cost", "n", file(t, trialTraffic))
	require.Len(t, page.Cards, 1)
	assert.Contains(t, page.Cards[0].Text, "free: <img src=/leak>\t1 of 6")
	assert.Contains(t, page.Cards[0].Text, "free: trial (shadow)\t4 of 6")
	assert.Contains(t, page.Cards[0].Keys, "acme / al")
}
