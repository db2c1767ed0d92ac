package weirhttp

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// A number's size tells what time it is. Below both of these, it is seconds from now.
const (
	leastUnixSeconds      = 1e9 // in 2001
	leastUnixMilliseconds = 1e12
)

// readTime returns the wait until a time in a response's field, and whether it is one. It reads
// seconds from now, Unix seconds or milliseconds, a duration such as 6m0s, an HTTP date and RFC 3339.
func readTime(s string, now time.Time) (time.Duration, bool) {
	if seconds, ok := readDecimal(s); ok {
		if seconds >= leastUnixMilliseconds {
			seconds /= 1000
		}
		if seconds >= leastUnixSeconds {
			seconds -= float64(now.UnixMicro()) / 1e6
		}
		// A float holds a Unix time to about a microsecond.
		microseconds := math.Round(min(max(seconds, 0), leastUnixSeconds) * 1e6)
		return time.Duration(microseconds) * time.Microsecond, true
	}
	if d, err := time.ParseDuration(s); err == nil && d >= 0 {
		return d, true
	}
	date, err := http.ParseTime(s)
	if err != nil {
		date, err = time.Parse(time.RFC3339, s)
	}
	return max(date.Sub(now), 0), err == nil
}

// readCount returns the whole units in a decimal, or absent.
func readCount(s string) int64 {
	if n, ok := readDecimal(s); ok {
		return int64(min(n, 1<<62))
	}
	return absent
}

// readDecimal reads digits with an optional fraction. It takes no sign, exponent or NaN.
func readDecimal(s string) (float64, bool) {
	if strings.Trim(s, "0123456789.") != "" {
		return 0, false
	}
	n, err := strconv.ParseFloat(s, 64)
	return n, err == nil || math.IsInf(n, 1)
}
