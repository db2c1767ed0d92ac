package verdict

import (
	"slices"
	"strconv"
	"time"
)

// MaxInteger is the largest integer of a structured field (RFC 9651).
const MaxInteger = 999_999_999_999_999

// The fields that weir sends, as indexes of FieldNames and of Fields.
const (
	PolicyField = iota
	RateLimitField
	XLimitField
	XRemainingField
	XResetField
	RetryAfterField
	fieldCount
)

// FieldNames are in Go's canonical form.
var FieldNames = [fieldCount]string{
	"Ratelimit-Policy", "Ratelimit", "X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset", "Retry-After",
}

// Fields holds one response's values, which are empty for the fields not sent.
type Fields [fieldCount]string

// Describe fills in f, with parts of one string. legacy adds the X-RateLimit fields, and
// inBytes names the limits whose unit is a byte of content.
func (v *Verdict) Describe(f *Fields, legacy bool, inBytes []string) {
	var buf [256]byte
	var ends [fieldCount]int
	b := buf[:0]
	if v.HasQuota() {
		a := v.advise()
		b = appendString(b, v.Name)
		nameLen := len(b)
		b = appendParameter(b, ";q=", a.quota)
		if slices.Contains(inBytes, v.Name) {
			b = append(b, `;qu="content-bytes"`...)
		} else if v.Window == 0 && v.Algorithm != total {
			b = append(b, `;qu="concurrent-requests"`...)
		}
		if a.quotaWindow != absent {
			b = appendParameter(b, ";w=", a.quotaWindow)
		}
		ends[PolicyField] = len(b)

		// Draft -12 reads a and w, and draft -11 r and t. Each ignores the others.
		b = appendTwice(append(b, b[:nameLen]...), ";a=", ";r=", a.available)
		if a.window != absent {
			b = appendTwice(b, ";w=", ";t=", a.window)
		}
		ends[RateLimitField] = len(b)

		if legacy {
			b = strconv.AppendInt(b, v.Quota, 10)
			ends[XLimitField] = len(b)
			b = strconv.AppendInt(b, v.Available, 10)
			ends[XRemainingField] = len(b)
			if reset := v.Reset(); reset != Never {
				b = strconv.AppendInt(b, time.Now().Add(reset).Add(time.Second-1).Unix(), 10)
				ends[XResetField] = len(b)
			}
		}
	}
	if wait, ok := v.RetrySeconds(); ok {
		b = strconv.AppendInt(b, wait, 10)
		ends[RetryAfterField] = len(b)
	}

	text, start := string(b), 0
	for i, end := range ends {
		if end > 0 {
			f[i], start = text[start:end], end
		}
	}
}

func appendTwice(b []byte, key, alias string, n int64) []byte {
	start := len(b) + len(key)
	b = appendParameter(b, key, n)
	digits := b[start:]
	return append(append(b, alias...), digits...)
}

func appendParameter(b []byte, key string, n int64) []byte {
	return strconv.AppendInt(append(b, key...), min(n, MaxInteger), 10)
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
