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
	columnCount
)

const absent = -1

// header says where a row's columns are.
type header struct {
	sep   byte // between a table's cells
	names []string
	index [columnCount]int // into names, or absent
	found int              // how many of the wanted columns are there
	err   error            // why it cannot serve
}

func newHeader(names []string, sep byte, opts Options) header {
	h := header{sep: sep, names: names}
	times, keyFlag := []string{opts.Time}, "-key"
	if opts.Time == "" {
		times = []string{"time", "timestamp"}
	}
	if opts.Policy {
		keyFlag = "-tenant"
	}
	h.index = [...]int{
		timeColumn:    h.find("-time", times...),
		keyColumn:     h.find(keyFlag, opts.Key),
		costColumn:    h.find("-cost", opts.Cost),
		subjectColumn: h.find("-subject", opts.Subject),
		routeColumn:   h.find("-route", opts.Route),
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
	if h.err == nil {
		h.err = fmt.Errorf("no column %s for %s", strings.ReplaceAll(list(names), `", "`, `" or "`), flag)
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
