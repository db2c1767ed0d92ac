package weirhttp

import (
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/pace"
	"github.com/weir/weir/internal/verdict"
)

const (
	// pacedWindow is the longest window over which a client spreads its requests. Up to it, a
	// server may count units that have yet to come back, as advise does. Spreading a
	// longer one would make a short job crawl.
	pacedWindow = 20 * time.Second
	// maxItems bounds the work that a response can cause.
	maxItems = 32
	// leastEpoch tells a reset in Unix seconds from one in seconds from now.
	leastEpoch = 1e9
)

// readAdvice returns what a response asks of its client. It ignores malformed fields.
func readAdvice(resp *http.Response, now time.Time) pace.Advice {
	h, code := resp.Header, resp.StatusCode
	a := pace.Advice{Refused: code == http.StatusTooManyRequests}
	a.Served = !a.Refused && code != http.StatusServiceUnavailable
	if number(h.Get("Age"), 0) > 0 {
		return a // a cache's copy of old fields
	}
	if date, err := http.ParseTime(h.Get("Date")); err == nil {
		now = date // the server's dates are by its own clock
	}

	policies := firstItems(h[fieldNames[policyField]])
	for _, item := range firstItems(h[fieldNames[rateLimitField]]) {
		var quota int64
		var period time.Duration
		for _, policy := range policies {
			if strings.EqualFold(itemName(policy), itemName(item)) {
				quota, period = itemNumber(policy, "q", "q"), fromSeconds(itemNumber(policy, "w", "w"))
			}
		}
		available, window := itemNumber(item, "a", "r"), period
		if w := itemNumber(item, "w", "t"); w != absent {
			window = fromSeconds(w)
		}
		if available != absent {
			tighten(&a, available, window, spacing(available, window, quota, period))
		}
	}
	for _, prefix := range []string{"Ratelimit-", "X-Ratelimit-"} {
		if left := number(h.Get(prefix+"Remaining"), absent); left != absent && a.Window == 0 {
			tighten(&a, left, readReset(h.Get(prefix+"Reset"), now), 0)
		}
	}
	// Below 400, Retry-After is about one resource: when to poll it, or to follow a redirect.
	if wait, ok := readWait(h.Get("Retry-After"), now); ok && code >= http.StatusBadRequest {
		a.Hold = wait
	}
	return a
}

// tighten adds one limit to a.
func tighten(a *pace.Advice, available int64, window, gap time.Duration) {
	if window <= 0 {
		return
	}
	if a.Window == 0 || available < a.Available {
		a.Available, a.Window = available, window
	}
	a.Gap = max(a.Gap, gap)
	if available == 0 {
		a.Hold = max(a.Hold, window)
	}
}

// spacing returns the time to leave between requests. quota and period are the policy's, if positive.
func spacing(available int64, window time.Duration, quota int64, period time.Duration) time.Duration {
	if available == 0 || window > pacedWindow {
		return 0
	}
	gap := window/time.Duration(min(available, verdict.MaxInteger)+1) + 1
	if quota <= 0 || period <= 0 {
		return gap
	}
	// Whole seconds can make that half the policy's rate, and running out costs a second. So keep
	// just under the rate, and brake over the last units for the tenth that a sliding window lags.
	steady := min(period/time.Duration(quota), gap)
	brake := (period / 12) >> (3 * min(available-1, 21))
	return min(gap, steady+steady/20+brake)
}

func firstItems(lines []string) []string {
	items := splitItems(lines)
	return items[:min(len(items), maxItems)]
}

// absent stands for a number that a response does not give.
const absent = -1

// itemNumber returns the parameter that has either name, or absent.
func itemNumber(item, key, alias string) int64 {
	for item != "" {
		item = item[min(unquoted(item, ';')+1, len(item)):]
		if k, v, _ := strings.Cut(strings.TrimSpace(item[:unquoted(item, ';')]), "="); k == key || k == alias {
			return number(v, absent)
		}
	}
	return absent
}

// readWait reads whole seconds or an HTTP date.
func readWait(s string, now time.Time) (time.Duration, bool) {
	if n, err := strconv.ParseUint(s, 10, 63); err == nil || errors.Is(err, strconv.ErrRange) {
		return fromSeconds(int64(n)), true
	}
	date, err := http.ParseTime(s)
	return max(date.Sub(now), 0), err == nil
}

// readReset reads Unix seconds too. It returns 0 for anything else.
func readReset(s string, now time.Time) time.Duration {
	if n := number(s, 0); n >= leastEpoch {
		return fromSeconds(n - now.Unix())
	}
	wait, _ := readWait(s, now)
	return wait
}

func fromSeconds(n int64) time.Duration {
	return time.Duration(min(max(n, 0), math.MaxInt64/int64(time.Second))) * time.Second
}
