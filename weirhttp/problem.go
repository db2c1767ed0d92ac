package weirhttp

import (
	"net/http"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/verdict"
)

var unavailableBody = (&verdict.Verdict{Reason: engine.Unavailable}).Problem().Encode()

// exceededBody returns the body of a 429, which it encodes once for each name.
func (o *options) exceededBody(v *verdict.Verdict) []byte {
	if body, ok := o.bodies.Load(v.Name); ok {
		return body.([]byte)
	}
	body := v.Problem().Encode()
	o.bodies.Store(v.Name, body)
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
	h["Content-Type"] = f.fixed[0:1:1]
	h["Cache-Control"] = f.fixed[1:2:2]
	h["X-Content-Type-Options"] = f.fixed[2:3:3]
	w.WriteHeader(status)
	_, _ = w.Write(body) // it fails only if the client has gone
}

func badRequest(w http.ResponseWriter, cause error) {
	new(refusal).write(w, http.StatusBadRequest, verdict.Plain(http.StatusBadRequest, cause.Error()).Encode())
}

// deny writes the response to a denial.
func (o *options) deny(w http.ResponseWriter, r *http.Request, v *verdict.Verdict) {
	f, h := new(refusal), w.Header()
	o.describe(&f.fields, v)
	if v.HasQuota() {
		f.fields.merge(h, ours)
	}
	if f.fields[retryAfterField] != "" {
		f.fields.set(h, retryAfterField)
	}
	switch {
	case v.ServersFault():
		f.write(w, v.Status(), unavailableBody)
	case o.refused != nil:
		o.refused.ServeHTTP(w, r)
	default:
		f.write(w, v.Status(), o.exceededBody(v))
	}
}
