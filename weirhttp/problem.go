package weirhttp

import (
	"encoding/json"
	"net/http"

	"github.com/weir/weir/engine"
)

// problem is an RFC 9457 body.
type problem struct {
	Type     string   `json:"type"`
	Title    string   `json:"title"`
	Status   int      `json:"status"`
	Detail   string   `json:"detail,omitempty"`
	Violated []string `json:"violated-policies,omitempty"`
}

func (p problem) write(w http.ResponseWriter) {
	h := w.Header()
	h.Set("Content-Type", "application/problem+json")
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // it fails only if the client has gone
}

func badRequest(w http.ResponseWriter) {
	problem{
		Type: "about:blank", Title: "Bad Request", Status: http.StatusBadRequest,
		Detail: "The request's rate-limit key is over 4096 bytes, or its cost is negative.",
	}.write(w)
}

// answer sets the fields, writes the response to a denial, and reports whether the
// request may go on.
func (o *options) answer(w http.ResponseWriter, r *http.Request, res *engine.Result) bool {
	o.setFields(w.Header(), res)
	switch {
	case res.Allowed:
		return true
	case o.refused != nil:
		o.refused.ServeHTTP(w, r)
	default:
		p := problem{
			Type:  "https://iana.org/assignments/http-problem-types#quota-exceeded",
			Title: "Quota exceeded", Status: http.StatusTooManyRequests,
		}
		if res.Name != "" {
			p.Violated = []string{res.Name}
		}
		p.write(w)
	}
	return false
}
