package weirhttp

import (
	"net/http"

	"github.com/weir/weir/internal/verdict"
)

// The indexes of a fields.
const (
	policyField     = verdict.PolicyField
	rateLimitField  = verdict.RateLimitField
	xLimitField     = verdict.XLimitField
	xRemainingField = verdict.XRemainingField
	xResetField     = verdict.XResetField
	retryAfterField = verdict.RetryAfterField
)

var fieldNames = verdict.FieldNames

// fields holds one response's values, which are empty for the fields not sent.
type fields verdict.Fields

func (o *options) describe(f *fields, v *verdict.Verdict) {
	v.Describe((*verdict.Fields)(f), o.legacy, o.inBytes)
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
