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

// Exceeded returns the problem of a denial by the limit of this name, if any.
func Exceeded(name string) Problem {
	p := Problem{Type: problemTypes + "quota-exceeded", Title: "Quota exceeded", Status: http.StatusTooManyRequests}
	if name != "" {
		p.Violated = []string{name}
	}
	return p
}

// Unavailable returns the problem of a store that has failed closed.
func Unavailable() Problem {
	return Problem{
		Type: problemTypes + "temporary-reduced-capacity", Title: "Temporary reduced capacity",
		Status: http.StatusServiceUnavailable,
	}
}

// Encode returns p as a line of JSON.
func (p Problem) Encode() []byte {
	b, _ := json.Marshal(p) // strings and an int always encode
	return append(b, '\n')
}
