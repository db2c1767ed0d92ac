package weirhttp

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

// maxInteger is the largest integer of a structured field (RFC 9651).
const maxInteger = 999_999_999_999_999

// seconds rounds up, or clients would come back early.
func seconds(d time.Duration) int64 { return int64(d/time.Second + min(d%time.Second, 1)) }

// setFields describes the limit that binds. The names are in Go's canonical form.
func (o *options) setFields(h http.Header, res *engine.Result) {
	// A client should not come back before the end of the window that it is told.
	window := res.ResetAfter
	if !res.Allowed {
		if window = res.RetryAfter; window != weir.Never {
			window = max(window, time.Second)
			h["Retry-After"] = []string{strconv.FormatInt(seconds(window), 10)}
		}
	}
	if res.Name == "" {
		return
	}

	var buf [128]byte
	name := appendString(buf[:0], res.Name)
	policy := appendParameter(name, ";q=", res.Quota)
	switch {
	case res.Window == 0:
		policy = append(policy, `;qu="concurrent-requests"`...)
	case res.Window >= time.Second:
		// A window under a second cannot be expressed, and is left out.
		policy = appendParameter(policy, ";w=", seconds(res.Window))
	}
	addItem(h, "Ratelimit-Policy", string(policy), len(name))

	// Draft -12 reads a and w, and draft -11 r and t. Each ignores the others.
	item := appendParameter(appendParameter(name, ";a=", res.Remaining), ";r=", res.Remaining)
	if window != weir.Never && (res.Window != 0 || !res.Allowed) {
		item = appendParameter(appendParameter(item, ";w=", seconds(window)), ";t=", seconds(window))
	}
	addItem(h, "Ratelimit", string(item), len(name))

	if o.legacy {
		h["X-Ratelimit-Limit"] = []string{strconv.FormatInt(res.Quota, 10)}
		h["X-Ratelimit-Remaining"] = []string{strconv.FormatInt(res.Remaining, 10)}
		if delete(h, "X-Ratelimit-Reset"); window != weir.Never {
			h["X-Ratelimit-Reset"] = []string{strconv.FormatInt(time.Now().Add(window).Add(time.Second-1).Unix(), 10)}
		}
	}
}

func appendParameter(b []byte, key string, n int64) []byte {
	return strconv.AppendInt(append(b, key...), min(n, maxInteger), 10)
}

// appendString appends s as a structured-field string, which holds only printable
// ASCII. Other bytes are percent-encoded, and so is the percent sign, so that
// different names stay different.
func appendString(b []byte, s string) []byte {
	const hex = "0123456789ABCDEF"
	b = append(b, '"')
	for _, c := range []byte(s) {
		switch {
		case c == '"' || c == '\\':
			b = append(b, '\\', c)
		case c < ' ' || c > '~' || c == '%':
			b = append(b, '%', hex[c>>4], hex[c&15])
		default:
			b = append(b, c)
		}
	}
	return append(b, '"')
}

// addItem adds to what middleware further out has set. A field must not repeat a
// name, so an item with the same first nameLen bytes, in any case, is replaced.
func addItem(h http.Header, field, item string, nameLen int) {
	h[field] = append(slices.DeleteFunc(h[field], func(old string) bool {
		return len(old) >= nameLen && strings.EqualFold(old[:nameLen], item[:nameLen])
	}), item)
}
