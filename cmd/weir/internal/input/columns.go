package input

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/weir/weir/cmd/weir/internal/safe"
)

// column is a part of a Row.
type column int

const (
	timeColumn column = iota
	keyColumn
	costColumn
	subjectColumn
	routeColumn
	methodColumn
	namedColumns // the labels start here, and the named costs follow them
)

const absent = -1

// header says where a row's columns are.
type header struct {
	sep   byte // between a table's cells
	names []string
	index []int // by column: into names, or absent
	found int   // how many of the wanted columns are there
	err   error // why it cannot serve
}

func newHeader(names []string, sep byte, opts Options) header {
	return newSparseHeader(names, sep, opts, false)
}

// newSparseHeader lets the columns from the subject on be absent, if sparse is set.
func newSparseHeader(names []string, sep byte, opts Options, sparse bool) header {
	h := header{sep: sep, names: names, index: make([]int, 0, int(namedColumns)+len(opts.Labels)+len(opts.Costs))}
	times, keyFlag := []string{opts.Time}, "-key"
	if opts.Time == "" {
		times = []string{"time", "timestamp"}
	}
	if opts.Policy {
		keyFlag = "-tenant"
	}
	add := func(flag string, names ...string) {
		i := h.find(flag, names...)
		optional := sparse && column(len(h.index)) >= subjectColumn
		if i == absent && names[0] != "" && !optional && h.err == nil {
			h.err = fmt.Errorf("no column %s for %s", strings.ReplaceAll(list(names), `", "`, `" or "`), flag)
		}
		h.index = append(h.index, i)
	}
	add("-time", times...)
	add(keyFlag, opts.Key)
	add("-cost", opts.Cost)
	add("-subject", opts.Subject)
	add("-route", opts.Route)
	add("-method", opts.Method)
	for _, n := range opts.Labels {
		add("-label "+safe.Text(n.Name), n.Column)
	}
	for _, n := range opts.Costs {
		add("-named-cost "+safe.Text(n.Name), n.Column)
	}
	return h
}

// explain returns why h cannot serve, with the columns that there are.
func (h *header) explain() error {
	return fmt.Errorf("%w; the columns are %s", h.err, list(h.names))
}

// find returns the column with one of the names. The closest spelling wins,
// so that columns which differ only in case can each be named.
func (h *header) find(flag string, names ...string) int {
	if names[0] == "" {
		return absent
	}
	for _, fold := range []func(string) string{strings.TrimSpace, strings.ToLower, squeeze} {
		var matches []int
		for i, have := range h.names {
			for _, want := range names {
				if have != "" && fold(have) == fold(want) {
					matches = append(matches, i)
				}
			}
		}
		if len(matches) == 0 {
			continue
		}
		h.found++
		if len(matches) > 1 && h.err == nil {
			h.err = fmt.Errorf("columns %d and %d could both be %s: name one, or rename the other", matches[0]+1, matches[1]+1, flag)
		}
		return matches[0]
	}
	return absent
}

// squeeze makes "Client IP", "client_ip" and "ClientIP" the same.
func squeeze(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || strings.ContainsRune("_-@#\uFEFF", r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

func list(names []string) string {
	const most = 50
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, safe.Excerpt(name))
	}
	if len(names) > most {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(names)-most))
	}
	return strings.Join(quoted, ", ")
}
