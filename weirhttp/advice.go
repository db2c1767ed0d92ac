package weirhttp

import (
	"math"
	"net/http"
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

	readItems(&a, h, now)
	for _, names := range counterFields {
		if left := readCount(h.Get(names.remaining)); left != absent && a.Window == 0 {
			reset, _ := readTime(h.Get(names.reset), now)
			tighten(&a, left, reset, 0)
		}
	}
	// With any other status, Retry-After is about one resource, such as when to poll it.
	// Some servers, GitHub among them, refuse with a 403.
	if wait, ok := readTime(h.Get("Retry-After"), now); ok && (!a.Served || code == http.StatusForbidden) {
		a.Hold = wait
	}
	return a
}

// counterFields are the pairs of fields that say how many requests are left, and until when.
// The first pair that a response has counts.
var counterFields = [...]struct{ remaining, reset string }{
	{"Ratelimit-Remaining", "Ratelimit-Reset"},           // the IETF drafts up to -06
	{"X-Ratelimit-Remaining", "X-Ratelimit-Reset-After"}, // Discord
	{"X-Ratelimit-Remaining", "X-Ratelimit-Reset"},       // GitHub and most others
	{"X-Rate-Limit-Remaining", "X-Rate-Limit-Reset"},
	{"X-Ratelimit-Remaining-Requests", "X-Ratelimit-Reset-Requests"}, // OpenAI
	{"Anthropic-Ratelimit-Requests-Remaining", "Anthropic-Ratelimit-Requests-Reset"},
}

// readItems adds the limits in the RateLimit field to a.
func readItems(a *pace.Advice, h http.Header, now time.Time) {
	items := firstItems(h[fieldNames[rateLimitField]])
	policies := firstItems(h[fieldNames[policyField]])
	for _, item := range items {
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
			// The next requests are taken to cost what this one did.
			cost := max(itemNumber(item, "c", "c"), 1)
			tighten(a, available/cost, window, spacing(available/cost, window, quota/cost, period))
		}
	}
	// Draft -07 has one limit, as "limit=10, remaining=0, reset=30".
	if left := readCount(member(items, "remaining=")); left != absent {
		reset, _ := readTime(member(items, "reset="), now)
		tighten(a, left, reset, 0)
	}
}

// member returns the rest of the item that starts with prefix, or "".
func member(items []string, prefix string) string {
	for _, item := range items {
		if value, ok := strings.CutPrefix(item, prefix); ok {
			return value
		}
	}
	return ""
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

func fromSeconds(n int64) time.Duration {
	return time.Duration(min(max(n, 0), math.MaxInt64/int64(time.Second))) * time.Second
}
