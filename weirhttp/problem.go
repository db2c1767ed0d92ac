package weirhttp

import (
	"net/http"

	"github.com/weir/weir/internal/verdict"
)

var (
	invalidBody = verdict.Plain(http.StatusBadRequest,
		"The request's rate-limit key or a label is over 4096 bytes, a cost is negative, or it has too many labels or costs.").Encode()
	outageBody = verdict.Unavailable().Encode()
)

// exceededBody returns the body of a 429, which it encodes once for each name.
func (o *options) exceededBody(name string) []byte {
	if body, ok := o.bodies.Load(name); ok {
		return body.([]byte)
	}
	body := verdict.Exceeded(name).Encode()
	o.bodies.Store(name, body)
	return body
}

// refusal backs all the header values of a problem response, in one allocation.
type refusal struct {
	fields fields
	fixed  [3]string
}

func (f *refusal) write(w http.ResponseWriter, status int, body []byte) {
	h := w.Header()
	f.fixed = [...]string{"application/problem+json", "no-store", "nosniff"}
	h["Content-Type"], h["Cache-Control"], h["X-Content-Type-Options"] = f.fixed[0:1:1], f.fixed[1:2:2], f.fixed[2:3:3]
	w.WriteHeader(status)
	_, _ = w.Write(body) // it fails only if the client has gone
}

func badRequest(w http.ResponseWriter) { new(refusal).write(w, http.StatusBadRequest, invalidBody) }

// deny writes the response to a denial.
func (o *options) deny(w http.ResponseWriter, r *http.Request, v *verdict.Verdict) {
	f, h := new(refusal), w.Header()
	o.describe(&f.fields, v)
	if v.Name != "" {
		f.fields.merge(h, ours)
	}
	if f.fields[retryAfterField] != "" {
		f.fields.set(h, retryAfterField)
	}
	switch {
	case v.Outage():
		f.write(w, http.StatusServiceUnavailable, outageBody)
	case o.refused != nil:
		o.refused.ServeHTTP(w, r)
	default:
		f.write(w, http.StatusTooManyRequests, o.exceededBody(v.Name))
	}
}
