package api

import (
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/verdict"
)

func send(w http.ResponseWriter, status int, contentType string, body []byte) {
	h := w.Header()
	h.Set("Content-Type", contentType)
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = w.Write(body) // it fails only if the client has gone
}

func sendJSON(w http.ResponseWriter, v any) {
	body, _ := json.Marshal(v) // this package's types always encode
	send(w, http.StatusOK, "application/json", append(body, '\n'))
}

func sendProblem(w http.ResponseWriter, p verdict.Problem) {
	send(w, p.Status, "application/problem+json", p.Encode())
}

func refuse(w http.ResponseWriter, status int, detail string) {
	sendProblem(w, verdict.Plain(status, detail))
}

// fail answers with an engine's error.
func fail(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable
	switch {
	case errors.Is(err, weir.ErrInvalid):
		status = http.StatusBadRequest
	case errors.Is(err, errors.ErrUnsupported):
		status = http.StatusNotImplemented
	}
	refuse(w, status, err.Error())
}

// describe sets the RateLimit fields and Retry-After.
func describe(h http.Header, v *verdict.Verdict) {
	f := new(verdict.Fields)
	v.Describe(f, false, nil)
	for i, value := range f {
		if value != "" {
			h[verdict.FieldNames[i]] = f[i : i+1 : i+1]
		}
	}
}

// jsonType is shared by responses. It has no room for an append to write to.
var jsonType = []string{"application/json"}

// additions are the parts of a decision that are not in its Result. Each may be empty.
type additions struct {
	grant, detail string
	limits        []appliedLimit
}

type appliedLimit struct {
	Name       string  `json:"name"`
	Algorithm  string  `json:"algorithm"`
	Shadow     bool    `json:"shadow"`
	Skipped    bool    `json:"skipped,omitempty"`
	Allowed    bool    `json:"allowed"`
	Reason     string  `json:"reason"`
	Quota      int64   `json:"quota"`
	Remaining  int64   `json:"remaining"`
	RetryAfter seconds `json:"retry_after_seconds"`
}

// appliedLimits never returns nil.
func appliedLimits(applied []engine.Applied) []appliedLimit {
	limits := make([]appliedLimit, len(applied))
	for i, l := range applied {
		limits[i] = appliedLimit{
			Name: l.Name, Algorithm: l.Algorithm, Shadow: l.Shadow, Skipped: l.Skipped,
			Allowed: l.Reason == engine.Granted, Reason: l.Reason.String(),
			Quota: l.Quota, Remaining: l.Remaining, RetryAfter: seconds(l.RetryAfter),
		}
	}
	return limits
}

// sendDecision writes its JSON by hand, since it is the hot path.
func sendDecision(w http.ResponseWriter, res *engine.Result, v *verdict.Verdict, more additions) {
	buf := buffers.Get().(*[maxBody + 1]byte)
	defer buffers.Put(buf)
	b := strconv.AppendBool(append(buf[:0], `{"allowed":`...), res.Allowed)
	b = appendText(b, `,"reason":`, v.Reason.String())
	b = appendText(b, `,"name":`, res.Name)
	b = appendText(b, `,"algorithm":`, v.Algorithm)
	b = strconv.AppendInt(append(b, `,"quota":`...), res.Quota, 10)
	b = strconv.AppendInt(append(b, `,"remaining":`...), res.Remaining, 10)
	b = strconv.AppendInt(append(b, `,"available":`...), v.Available, 10)
	b = seconds(res.Window).append(append(b, `,"window_seconds":`...))
	b = seconds(res.RetryAfter).append(append(b, `,"retry_after_seconds":`...))
	b = seconds(res.ResetAfter).append(append(b, `,"reset_after_seconds":`...))
	b = appendText(b, `,"shadow":`, res.Shadow)
	if res.StoreErr != nil {
		b = appendText(b, `,"store_error":`, res.StoreErr.Error())
	}
	b = appendText(b, `,"grant":`, more.grant)
	b = appendText(b, `,"detail":`, more.detail)
	if more.limits != nil {
		list, _ := json.Marshal(more.limits) // this package's types always encode
		b = append(append(b, `,"limits":`...), list...)
	}

	h := w.Header()
	describe(h, v)
	h["Content-Type"] = jsonType
	if !v.Allowed() {
		w.WriteHeader(v.Status())
	}
	_, _ = w.Write(append(b, "}\n"...)) // it fails only if the client has gone
}

// appendText appends a member, unless its value is empty.
func appendText(b []byte, key, s string) []byte {
	if s == "" {
		return b
	}
	b = append(b, key...)
	if strings.ContainsFunc(s, func(c rune) bool { return c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' }) {
		quoted, _ := json.Marshal(s) // a string always encodes
		return append(b, quoted...)
	}
	return append(append(append(b, '"'), s...), '"')
}

// seconds is a number in JSON, or null for weir.Never.
type seconds time.Duration

func (s seconds) append(b []byte) []byte {
	switch d := time.Duration(s); {
	case d == weir.Never:
		return append(b, "null"...)
	case d%time.Second == 0:
		return strconv.AppendInt(b, int64(d/time.Second), 10)
	}
	return strconv.AppendFloat(b, float64(s)/1e9, 'f', -1, 64)
}

func (s seconds) MarshalJSON() ([]byte, error) { return s.append(nil), nil }
