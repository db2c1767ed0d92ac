package verdict

import (
	"encoding/json"
	"net/http"
)

// Problem is an RFC 9457 body.
type Problem struct {
	Type     string   `json:"type"`
	Title    string   `json:"title"`
	Status   int      `json:"status"`
	Detail   string   `json:"detail,omitempty"`
	Violated []string `json:"violated-policies,omitempty"`
}

const problemTypes = "https://iana.org/assignments/http-problem-types#"

// Plain returns a problem that means no more than its status.
func Plain(status int, detail string) Problem {
	return Problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Detail: detail}
}

// Status returns the HTTP status of v.
func (v *Verdict) Status() int {
	switch {
	case v.Allowed():
		return http.StatusOK
	case v.ServersFault():
		return http.StatusServiceUnavailable
	}
	return http.StatusTooManyRequests
}

// Problem returns the body of a denial.
func (v *Verdict) Problem() Problem {
	if v.ServersFault() {
		return Problem{Type: problemTypes + "temporary-reduced-capacity", Title: "Temporary reduced capacity", Status: v.Status()}
	}
	p := Problem{Type: problemTypes + "quota-exceeded", Title: "Quota exceeded", Status: v.Status()}
	if v.Name != "" {
		p.Violated = []string{v.Name}
	}
	return p
}

// Encode returns p as a line of JSON.
func (p Problem) Encode() []byte {
	b, _ := json.Marshal(p) // strings and an int always encode
	return append(b, '\n')
}
