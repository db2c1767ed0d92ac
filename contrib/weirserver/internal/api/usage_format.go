package api

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/weir/weir/engine"
)

type usageKey struct {
	Tenant  string            `json:"tenant"`
	Subject string            `json:"subject,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
}

type listedUsage struct {
	Limit string `json:"limit"`
	usageKey
	// Escaped is the key again, percent-encoded, if it has bytes that JSON cannot hold.
	Escaped *usageKey `json:"escaped,omitempty"`
	Start   string    `json:"start,omitempty"`
	End     string    `json:"end,omitempty"`
	Used    int64     `json:"used"`
	Quota   int64     `json:"quota"`
}

func escapedKey(e *engine.Entry) *usageKey {
	valid := utf8.ValidString(e.Tenant) && utf8.ValidString(e.Subject)
	for _, value := range e.Labels {
		valid = valid && utf8.ValidString(value)
	}
	if valid {
		return nil
	}
	key := &usageKey{url.PathEscape(e.Tenant), url.PathEscape(e.Subject), map[string]string{}}
	for label, value := range e.Labels {
		key.Labels[label] = url.PathEscape(value)
	}
	return key
}

func timeText(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339Nano)
}

// writeJSON ignores some errors of w, which keeps the first one for Encode and Flush.
func writeJSON(w *bufio.Writer, list entries, cursor string) error {
	_, _ = w.WriteString(`{"usage":[` + "\n")
	out, separator := json.NewEncoder(w), ""
	for e, err := range list {
		if err != nil {
			return err
		}
		_, _ = w.WriteString(separator)
		separator = ","
		line := listedUsage{
			Limit: e.Name, usageKey: usageKey{e.Tenant, e.Subject, e.Labels}, Escaped: escapedKey(&e),
			Start: timeText(e.Start), End: timeText(e.End), Used: e.Used, Quota: e.Quota,
		}
		if err := out.Encode(line); err != nil {
			return err
		}
	}
	_, err := w.Write(append(appendText([]byte("]"), `,"next_cursor":`, cursor), "}\n"...))
	return err
}

func writeCSV(w *bufio.Writer, list entries) error {
	out := csv.NewWriter(w) // it uses w as its own buffer
	if err := out.Write([]string{"limit", "tenant", "subject", "labels", "start", "end", "used", "quota"}); err != nil {
		return err
	}
	for e, err := range list {
		if err != nil {
			return err
		}
		labels := url.Values{}
		for label, value := range e.Labels {
			labels.Set(label, value)
		}
		line := []string{
			textCell(e.Name), textCell(e.Tenant), textCell(e.Subject), markAsText(labels.Encode()),
			timeText(e.Start), timeText(e.End), strconv.FormatInt(e.Used, 10), strconv.FormatInt(e.Quota, 10),
		}
		if err := out.Write(line); err != nil {
			return err
		}
	}
	return nil
}

// textCell makes s safe for a spreadsheet. It percent-encodes what could start another cell, such as
// the semicolon that some locales split at, and bytes that are not UTF-8. To undo it, drop one
// leading apostrophe and percent-decode.
func textCell(s string) string {
	var cell strings.Builder
	for s != "" {
		c, size := utf8.DecodeRuneInString(s)
		if c == '%' || c == ';' || c == utf8.RuneError || unicode.IsControl(c) {
			cell.WriteString(url.QueryEscape(s[:size]))
		} else {
			cell.WriteString(s[:size])
		}
		s = s[size:]
	}
	return markAsText(cell.String())
}

// notText matches what a spreadsheet may read as a formula, a number, a truth value or a date.
var notText = regexp.MustCompile(`(?i)^(\PL|(true|false) *$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/., ]*\d)`)

func markAsText(cell string) string {
	if notText.MatchString(cell) {
		return "'" + cell
	}
	return cell
}
