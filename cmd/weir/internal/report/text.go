// Package report writes a replay's result for a terminal, a program or a browser.
package report

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/weir/weir/cmd/weir/internal/replay"
)

// JSON writes r for a program.
func JSON(w io.Writer, r *replay.Result) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	return enc.Encode(r)
}

// Text writes r for a terminal.
func Text(w io.Writer, r *replay.Result) error {
	var verdicts, remarks, causes, shares, keys strings.Builder
	for _, o := range r.Limits {
		peak := "-"
		if o.Peak != nil {
			peak = fmt.Sprint(*o.Peak)
			if verdicts.Len() == 0 {
				remarks.WriteString("Peak is the most that one key was granted in any span of the limit's period.\n")
			}
		}
		fmt.Fprintf(&verdicts, "%s\t%d\t%d\t%.1f\t%s\n", o.Limit, o.Allowed, o.Denied, percent(o.Denied, r.Requests), peak)
		for _, note := range notes(o) {
			fmt.Fprintf(&remarks, "%s %s.\n", o.Limit, note)
		}
		if o.Policy != nil {
			for _, l := range o.Policy.Limits {
				fmt.Fprintf(&causes, "%s\t%s\t%d of %d\n", l.Plan, limitName(l), l.Denied, l.Requests)
			}
			for _, s := range shareRows(o.Policy.Fair) {
				fmt.Fprintf(&shares, "%d\t%d\t%d\t%s\n", s.Requests, s.Without, s.With, s.Tenant)
			}
		}
		limit := o.Limit
		for _, k := range o.MostDenied {
			fmt.Fprintf(&keys, "%s\t%d of %d\t%s\n", limit, k.Denied, k.Requests, keyName(k))
			limit = ""
		}
	}

	text := summary(r) + "\n"
	for _, part := range [][2]string{
		{"LIMIT\tALLOWED\tDENIED\tDENIED %\tPEAK\n", verdicts.String()}, {"", remarks.String()},
		{"PLAN\tLIMIT\tDENIED\n", causes.String()},
		{"REQUESTS\tALLOWED WITHOUT FAIR\tWITH FAIR\tTENANT\n", shares.String()},
		{"MOST DENIED BY\tDENIED\tKEY\n", keys.String()},
	} {
		if part[1] != "" {
			text += "\n" + part[0] + part[1]
		}
	}
	tw := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(tw, text); err != nil {
		return err
	}
	return tw.Flush()
}

func summary(r *replay.Result) string {
	s := replay.Count(r.Requests, "request") + ", " + replay.Count(r.Keys, "key")
	if r.Late > 0 {
		s += fmt.Sprintf(", %d late", r.Late)
	}
	if r.Skipped > 0 {
		s += "; " + replay.Count(r.Skipped, "row") + " skipped"
	}
	return s
}

func percent(part, whole int64) float64 { return 100 * float64(part) / float64(max(whole, 1)) }

func limitName(l replay.PolicyLimit) string {
	if l.Shadow {
		return l.Name + " (shadow)"
	}
	return l.Name
}

func keyName(k replay.DeniedKey) string {
	if k.Key == "" || k.Subject == "" {
		return k.Key + k.Subject
	}
	return k.Key + " / " + k.Subject
}

// maxShareRows is how many tenants a person is shown.
const maxShareRows = 20

// shareRows returns the first tenants of f, which may be nil, and one row for all the others.
func shareRows(f *replay.Shares) []replay.Share {
	if f == nil {
		return nil
	}
	top := f.First(maxShareRows)
	rows := slices.Clone(top.Tenants)
	if top.OtherTenants > 0 {
		top.Others.Tenant = "(" + replay.Count(top.OtherTenants, "other") + ")"
		rows = append(rows, top.Others)
	}
	return rows
}

// notes are sentences about o, less their subject.
func notes(o replay.Outcome) (list []string) {
	add := func(verb string, n int64, rest string) {
		if n > 0 {
			list = append(list, verb+" "+replay.Count(n, "request")+rest)
		}
	}
	if q := o.Queue; q != nil {
		add("delayed", q.Delayed, fmt.Sprintf(": mean %v, longest %v", duration(q.MeanDelay), duration(q.MaxDelay)))
	}
	add("denied", o.TooCostly, " for costing more than it ever grants at once")
	add("denied", o.TableFull, " because its table of keys was full")
	if o.Policy != nil {
		add("denied", o.Policy.UnknownTenant, " of tenants that it does not list, since it has no default plan")
		if f := o.Policy.Fair; f != nil {
			list = append(list, fmt.Sprintf("allowed more requests for %s than it would without fair, and fewer for %d", replay.Count(f.Gained, "tenant"), f.Lost))
		}
		for _, b := range o.Policy.Budgets {
			list = append(list, delivery(b))
		}
		for _, l := range o.Policy.Limits {
			if l.Lockouts+l.LockedOut > 0 {
				list = append(list, fmt.Sprintf("started %s under the limit %s of plan %s, and denied %s that came during one",
					replay.Count(l.Lockouts, "lockout"), l.Name, l.Plan, replay.Count(l.LockedOut, "request")))
			}
		}
	}
	return list
}

func delivery(b replay.Budget) string {
	limit := "global limit " + b.Name
	if b.Plan != "" {
		limit = "limit " + b.Name + " of plan " + b.Plan
	}
	s := fmt.Sprintf("delivered %.1f%% of the budget under the %s: %.0f of %.0f", b.Percent, limit, b.Spent, b.Budget)
	if b.Due < 0.9995*b.Budget { // or it would read as 100.0%
		s += fmt.Sprintf(", with the %s line at %.1f%% when the log ends", lineName(b.Scheduled), 100*b.Due/b.Budget)
	}
	return s
}

func lineName(scheduled bool) string {
	if scheduled {
		return "scheduled"
	}
	return "even"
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
