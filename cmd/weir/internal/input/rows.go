package input

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/weir/weir/cmd/weir/internal/safe"
)

// rows is what the formats share. Each splits a line into cells under a header, and
// rows makes a Row of those.
type rows struct {
	lines  *lines
	name   string
	opts   Options
	times  timeParser
	header header
	cells  record

	plainPaths bool // the route column has been through pathOf
}

// peek is lines.peek, with errors as Source.Next gives them.
func (r *rows) peek() (at Position, text []byte, end int, err error) {
	at = Position{File: r.name, Line: r.lines.line}
	switch text, end, err = r.lines.peek(); {
	case err == nil, errors.Is(err, io.EOF):
		return at, text, end, err
	case errors.Is(err, errLongLine):
		return at, nil, 0, &RowError{at, err}
	}
	return at, nil, 0, fmt.Errorf("%v: %w", at, err)
}

// nextLine consumes the next line that is not blank. Files joined end to end may
// have a byte-order mark at the start of any line.
func (r *rows) nextLine() (Position, []byte, error) {
	for {
		at, text, end, err := r.peek()
		if err != nil {
			return at, nil, err
		}
		r.lines.skip(end)
		if line := bytes.TrimSpace(bytes.TrimPrefix(text[:end], []byte("\uFEFF"))); len(line) > 0 {
			return at, line, nil
		}
	}
}

// cell returns the cell in a column, or nil.
func (r *rows) cell(c column) []byte {
	if i := r.header.index[c]; i != absent && i < len(r.cells) {
		return r.cells[i]
	}
	return nil
}

// row reads the cells. A subject and a route may be empty.
func (r *rows) row(at Position) (row Row, err error) {
	h := &r.header
	for _, c := range [...]column{timeColumn, keyColumn, costColumn} {
		if h.index[c] != absent && len(r.cell(c)) == 0 {
			return row, &RowError{at, fmt.Errorf("no value in column %s", safe.Excerpt(h.names[h.index[c]]))}
		}
	}
	row = Row{Position: at, Key: r.cell(keyColumn), Subject: r.cell(subjectColumn), Route: r.cell(routeColumn), Cost: 1}
	if !r.plainPaths && (bytes.HasPrefix(row.Route, []byte("/")) || bytes.Contains(row.Route, []byte("://"))) {
		row.Route = pathOf(row.Route)
	}
	if row.Time, err = r.times.parse(r.cell(timeColumn), h.sep); err != nil {
		return row, badValue(at, "time", r.cell(timeColumn), err)
	}
	if h.index[costColumn] != absent {
		if row.Cost, err = parseCost(r.cell(costColumn), h.sep); err != nil {
			return row, badValue(at, "cost", r.cell(costColumn), err)
		}
	}
	if n := max(len(row.Key), len(row.Subject)); n > maxKey {
		return row, &RowError{at, fmt.Errorf("the key has %d bytes, and a limiter takes at most %d", n, maxKey)}
	}
	return row, nil
}

func badValue(at Position, what string, cell []byte, cause error) error {
	err := fmt.Errorf("%s %s %w", what, safe.Excerpt(string(cell)), cause)
	if errors.Is(err, errAmbiguous) {
		return fmt.Errorf("%v: %w", at, err)
	}
	return &RowError{at, err}
}
