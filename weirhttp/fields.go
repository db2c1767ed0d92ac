package weirhttp

import (
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/weir/weir"
)

// maxInteger is the largest integer of a structured field (RFC 9651).
const maxInteger = 999_999_999_999_999

// The fields that weir sends, as indexes of fieldNames and of a fields.
const (
	policyField = iota
	rateLimitField
	xLimitField
	xRemainingField
	xResetField
	retryAfterField
	fieldCount
)

// fieldNames are in Go's canonical form.
var fieldNames = [fieldCount]string{
	"Ratelimit-Policy", "Ratelimit", "X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset", "Retry-After",
}

// fields holds one response's values, which are empty for the fields not sent.
type fields [fieldCount]string

// describe fills in f, with parts of one string.
func (o *options) describe(f *fields, v *verdict) {
	var buf [256]byte
	var ends [fieldCount]int
	b := buf[:0]
	if v.name != "" {
		a := v.advise()
		b = appendString(b, v.name)
		nameLen := len(b)
		b = appendParameter(b, ";q=", a.quota)
		if slices.Contains(o.inBytes, v.name) {
			b = append(b, `;qu="content-bytes"`...)
		} else if v.window == 0 {
			b = append(b, `;qu="concurrent-requests"`...)
		}
		if a.quotaWindow != absent {
			b = appendParameter(b, ";w=", a.quotaWindow)
		}
		ends[policyField] = len(b)

		// Draft -12 reads a and w, and draft -11 r and t. Each ignores the others.
		b = appendTwice(append(b, b[:nameLen]...), ";a=", ";r=", a.available)
		if a.window != absent {
			b = appendTwice(b, ";w=", ";t=", a.window)
		}
		ends[rateLimitField] = len(b)

		if o.legacy {
			b = strconv.AppendInt(b, v.quota, 10)
			ends[xLimitField] = len(b)
			b = strconv.AppendInt(b, v.atOnce(), 10)
			ends[xRemainingField] = len(b)
			reset := v.resetAfter
			if !v.allowed || v.atOnce() == 0 {
				reset = v.wait()
			}
			if reset != weir.Never {
				b = strconv.AppendInt(b, time.Now().Add(reset).Add(time.Second-1).Unix(), 10)
				ends[xResetField] = len(b)
			}
		}
	}
	if !v.allowed && v.retryAfter != weir.Never {
		b = strconv.AppendInt(b, seconds(v.wait()), 10)
		ends[retryAfterField] = len(b)
	}

	text, start := string(b), 0
	for i, end := range ends {
		if end > 0 {
			f[i], start = text[start:end], end
		}
	}
}

// set makes f's value the only one of field i. The header's slice is part of f, and
// has no room to spare, so that appending to it leaves the rest of f alone.
func (f *fields) set(h http.Header, i int) {
	if f[i] == "" {
		delete(h, fieldNames[i])
	} else {
		h[fieldNames[i]] = f[i : i+1 : i+1]
	}
}

func appendTwice(b []byte, key, alias string, n int64) []byte {
	start := len(b) + len(key)
	b = appendParameter(b, key, n)
	digits := b[start:]
	return append(append(b, alias...), digits...)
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
