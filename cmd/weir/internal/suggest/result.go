package suggest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/weir/weir/cmd/weir/internal/replay"
)

const maxListed = 5 // clients of each limit, in the text

// Result is the command's output, so its JSON fields may be added to but not changed.
// Users' text in it is as safe.Text writes it.
type Result struct {
	Requests    int64        `json:"requests"`
	Keys        int64        `json:"keys"`
	Skipped     int64        `json:"skipped"`
	Late        int64        `json:"late"`
	Share       float64      `json:"share_percent"`
	Needed      int64        `json:"needed_keys"` // the share of Keys, rounded up
	Suggestions []Suggestion `json:"suggestions"`
	Command     string       `json:"command,omitempty"` // replays every limit that was found
}

// Suggestion has one algorithm's tightest Limit, or the Reason why it has none.
type Suggestion struct {
	Algorithm string   `json:"algorithm"`
	Limit     string   `json:"limit,omitempty"`
	Reason    string   `json:"reason,omitempty"`
	Untouched int64    `json:"untouched_keys"`
	Denied    int64    `json:"denied"`
	Delayed   int64    `json:"delayed"`
	Touched   []Client `json:"touched"` // all of them, the most denied first
}

// Client counts one key's requests. Only a leaky bucket delays any.
type Client struct {
	Key      string `json:"key"`
	Requests int64  `json:"requests"`
	Denied   int64  `json:"denied"`
	Delayed  int64  `json:"delayed"`
}

// JSON writes r for a program.
func (r *Result) JSON(w io.Writer) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	return enc.Encode(r)
}

// Text writes r for a terminal.
func (r *Result) Text(w io.Writer) error {
	var limits, reasons, clients strings.Builder
	for _, s := range r.Suggestions {
		if s.Limit == "" {
			fmt.Fprintf(&reasons, "No %s limit does it: %s.\n", s.Algorithm, s.Reason)
			continue
		}
		fmt.Fprintf(&limits, "%s\t%d of %d\t%s\n", s.Limit, s.Untouched, r.Keys, harm(s.Denied, s.Delayed, r.Requests))
		name := s.Algorithm
		for _, c := range s.Touched[:min(len(s.Touched), maxListed)] {
			fmt.Fprintf(&clients, "%s\t%s\t%s\n", name, harm(c.Denied, c.Delayed, c.Requests), cmp.Or(c.Key, `""`))
			name = ""
		}
		if more := len(s.Touched) - maxListed; more > 0 {
			fmt.Fprintf(&clients, "\t\tand %d more, which -json lists\n", more)
		}
	}

	text := replay.Count(r.Requests, "request") + ", " + replay.Count(r.Keys, "client")
	if r.Late > 0 {
		text += fmt.Sprintf(", %d late", r.Late)
	}
	if r.Skipped > 0 {
		text += "; " + replay.Count(r.Skipped, "row") + " skipped"
	}
	text += fmt.Sprintf("\nThe tightest limits that leave %s%% of clients (%d) with no request denied or delayed:\n",
		strconv.FormatFloat(r.Share, 'f', -1, 64), r.Needed)
	for _, part := range [][2]string{
		{"LIMIT\tCLIENTS UNTOUCHED\tREQUESTS DENIED\n", limits.String()}, {"", reasons.String()},
		{"UNDER\tDENIED\tCLIENT\n", clients.String()},
	} {
		if part[1] != "" {
			text += "\n" + part[0] + part[1]
		}
	}
	if r.Command != "" {
		text += "\nTo confirm, on the same input:\n  " + r.Command + "\n"
	}
	tw := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(tw, text); err != nil {
		return err
	}
	return tw.Flush()
}

func harm(denied, delayed, requests int64) string {
	s := fmt.Sprintf("%d of %d", denied, requests)
	if delayed > 0 {
		s += fmt.Sprintf(", and %d delayed", delayed)
	}
	return s
}
