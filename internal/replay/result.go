package replay

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
)

// Result is what the limits would have done.
type Result struct {
	Requests int64     `json:"requests"`
	Keys     int64     `json:"keys"`
	Skipped  int64     `json:"skipped"` // unreadable rows, which are not among Requests
	Late     int64     `json:"late"`    // requests later than Config.Reorder
	Limits   []Outcome `json:"limits"`
}

// Outcome is what one limit would have done.
type Outcome struct {
	Limit      string      `json:"limit"`
	Allowed    int64       `json:"allowed"`
	Denied     int64       `json:"denied"`
	Peak       int64       `json:"peak"`       // the most units granted to one key in any span of the period
	TooCostly  int64       `json:"too_costly"` // denials that no wait would have cured
	TableFull  int64       `json:"table_full"` // denials at the limiter's bound on keys
	DeniedKeys int64       `json:"denied_keys"`
	Queue      *Queue      `json:"queue,omitempty"`
	MostDenied []DeniedKey `json:"most_denied"`
}

// Queue describes the allowed requests that a leaky bucket made wait.
type Queue struct {
	Delayed   int64   `json:"delayed"`
	MeanDelay float64 `json:"mean_delay_seconds"`
	MaxDelay  float64 `json:"max_delay_seconds"`
}

// DeniedKey counts one key's requests.
type DeniedKey struct {
	Key      string `json:"key"` // as written by safe.Text
	Requests int64  `json:"requests"`
	Denied   int64  `json:"denied"`
}

// WriteJSON writes the result for a program.
func (r *Result) WriteJSON(w io.Writer) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	return enc.Encode(r)
}

// WriteText writes the result for a terminal.
func (r *Result) WriteText(w io.Writer) error {
	var b strings.Builder
	fmt.Fprintf(&b, "%s, %s", count(r.Requests, "request"), count(r.Keys, "key"))
	if r.Late > 0 {
		fmt.Fprintf(&b, ", %d late", r.Late)
	}
	if r.Skipped > 0 {
		fmt.Fprintf(&b, "; %s skipped", count(r.Skipped, "row"))
	}
	b.WriteString("\n\nLIMIT\tALLOWED\tDENIED\tDENIED %\tPEAK\n")
	var notes, keys strings.Builder
	for _, o := range r.Limits {
		fmt.Fprintf(&b, "%s\t%d\t%d\t%.1f\t%d\n", o.Limit, o.Allowed, o.Denied, 100*float64(o.Denied)/float64(r.Requests), o.Peak)
		for _, note := range o.notes() {
			fmt.Fprintf(&notes, "%s %s.\n", o.Limit, note)
		}
		limit := o.Limit
		for _, k := range o.MostDenied {
			fmt.Fprintf(&keys, "%s\t%d of %d\t%s\n", limit, k.Denied, k.Requests, k.Key)
			limit = ""
		}
	}
	b.WriteString("\nPeak is the most that one key was granted in any span of the limit's period.\n" + notes.String())
	if keys.Len() > 0 {
		b.WriteString("\nMOST DENIED BY\tDENIED\tKEY\n" + keys.String())
	}
	tw := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(tw, b.String()); err != nil {
		return err
	}
	return tw.Flush()
}

func (o *Outcome) notes() []string {
	var notes []string
	if q := o.Queue; q != nil && q.Delayed > 0 {
		notes = append(notes, fmt.Sprintf("delayed %s: mean %v, longest %v", count(q.Delayed, "request"), duration(q.MeanDelay), duration(q.MaxDelay)))
	}
	if o.TooCostly > 0 {
		notes = append(notes, fmt.Sprintf("denied %s for costing more than it ever grants at once", count(o.TooCostly, "request")))
	}
	if o.TableFull > 0 {
		notes = append(notes, fmt.Sprintf("denied %s because its table of keys was full", count(o.TableFull, "request")))
	}
	return notes
}

// duration keeps four digits.
func duration(seconds float64) time.Duration {
	d := time.Duration(seconds * float64(time.Second))
	step := time.Nanosecond
	for d/step >= 10_000 {
		step *= 10
	}
	return d.Round(step)
}

func count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
