package weirhttp

import (
	"encoding/json"
	"net/http"
)

// problem is an RFC 9457 body.
type problem struct {
	Type     string   `json:"type"`
	Title    string   `json:"title"`
	Status   int      `json:"status"`
	Detail   string   `json:"detail,omitempty"`
	Violated []string `json:"violated-policies,omitempty"`
}

const problemTypes = "https://iana.org/assignments/http-problem-types#"

var (
	invalidBody = problem{
		Type: "about:blank", Title: "Bad Request", Status: http.StatusBadRequest,
		Detail: "The request's rate-limit key or a label is over 4096 bytes, a cost is negative, or it has too many labels or costs.",
	}.encode()
	outageBody = problem{
		Type: problemTypes + "temporary-reduced-capacity", Title: "Temporary reduced capacity",
		Status: http.StatusServiceUnavailable,
	}.encode()
)

func (p problem) encode() []byte {
	b, _ := json.Marshal(p) // strings and an int always encode
	return append(b, '\n')
}

// exceededBody returns the body of a 429, which it encodes once for each name.
func (o *options) exceededBody(name string) []byte {
	if body, ok := o.bodies.Load(name); ok {
		return body.([]byte)
	}
	p := problem{Type: problemTypes + "quota-exceeded", Title: "Quota exceeded", Status: http.StatusTooManyRequests}
	if name != "" {
		p.Violated = []string{name}
	}
	body := p.encode()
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
func (o *options) deny(w http.ResponseWriter, r *http.Request, v *verdict) {
	f, h := new(refusal), w.Header()
	o.describe(&f.fields, v)
	if v.name != "" {
		f.fields.merge(h, ours)
	}
	if f.fields[retryAfterField] != "" {
		f.fields.set(h, retryAfterField)
	}
	switch {
	case v.storeFailed && v.name == "":
		f.write(w, http.StatusServiceUnavailable, outageBody)
	case o.refused != nil:
		o.refused.ServeHTTP(w, r)
	default:
		f.write(w, http.StatusTooManyRequests, o.exceededBody(v.name))
	}
}
