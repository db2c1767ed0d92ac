package input

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/weir/weir/internal/replay/safe"
)

const (
	separators  = ",\t;|"
	maxPreamble = 100 // lines with text that may stand above the header
	absent      = -1
)

// header is one reading of a line as column names.
type header struct {
	sep             byte
	names           []string
	time, key, cost int   // indexes into names, or absent
	found           int   // how many of the wanted columns are there
	err             error // why it cannot serve
}

// findHeader consumes the first line that names the wanted columns, and the
// title above it. Failing that, it reports on the line that came closest.
func (t *table) findHeader() error {
	var best header
	for seen := 0; seen < maxPreamble; {
		text, n, err := t.lines.peek()
		if errors.Is(err, io.EOF) {
			break
		}
		if errors.Is(err, errLongLine) {
			return fmt.Errorf("no header before line %d: %w", t.lines.line-1, err)
		}
		if err != nil {
			return err
		}
		if len(bytes.Trim(text[:n], " "+separators)) > 0 {
			seen++
			h, size := readHeader(text, n, t.opts)
			if h.err == nil {
				t.header = h
				t.consume(text, n, size)
				return nil
			}
			if h.beats(best) {
				best = h
			}
		}
		t.lines.skip(n)
	}
	switch {
	case best.err == nil:
		return errors.New("no header: the file is empty")
	case strings.Contains(strings.Join(best.names, ""), "\x00"):
		return errors.New("no header: the file is binary, or UTF-16 without a byte-order mark; save it as UTF-8 text")
	}
	return fmt.Errorf("%w; the columns are %s", best.err, list(best.names))
}

// readHeader tries each separator on the record that starts text, and returns
// the best reading and its length.
func readHeader(text []byte, end int, opts Options) (best header, size int) {
	best.err = errQuote
	var cells record
	for _, sep := range []byte(separators) {
		n, err := cells.split(text, end, sep)
		if err != nil {
			continue
		}
		h := header{sep: sep, names: make([]string, len(cells))}
		for i, cell := range cells {
			h.names[i] = string(cell)
		}
		if opts.Time == "" {
			h.time = h.find("-time", "time", "timestamp")
		} else {
			h.time = h.find("-time", opts.Time)
		}
		h.key, h.cost = h.find("-key", opts.Key), h.find("-cost", opts.Cost)
		if h.beats(best) {
			best, size = h, n
		}
	}
	return best, size
}

func (h *header) beats(other header) bool {
	if h.found != other.found {
		return h.found > other.found
	}
	return len(h.names) > len(other.names)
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
