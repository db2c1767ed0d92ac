package input

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/weir/weir/internal/replay/safe"
)

// table is the Source for CSV and TSV.
type table struct {
	lines  *lines
	name   string
	format Format
	opts   Options
	times  timeParser
	header header
	cells  record
}

func (t *table) Next() (Row, error) {
	for {
		at := Position{File: t.name, Line: t.lines.line}
		text, end, err := t.lines.peek()
		switch {
		case errors.Is(err, errLongLine):
			return Row{}, &RowError{at, err}
		case errors.Is(err, io.EOF):
			return Row{}, io.EOF
		case err != nil:
			return Row{}, fmt.Errorf("%v: %w", at, err)
		}
		if err := t.read(text, end); err != nil {
			return Row{}, &RowError{at, err}
		}
		if t.cells.width() == 0 {
			continue
		}
		row, err := t.row(at)
		if err == nil {
			return row, nil
		}
		if errors.Is(err, errAmbiguous) {
			return Row{}, fmt.Errorf("%v: %w", at, err)
		}
		// Exports joined end to end repeat their header, perhaps in another order.
		h, _ := readHeader(text[:end], end, t.opts)
		if h.err != nil {
			return Row{}, &RowError{at, err}
		}
		t.header = h
	}
}

// read consumes a record into t.cells. A bad quote costs only its own line.
func (t *table) read(text []byte, end int) error {
	size, err := t.cells.split(text, end, t.header.sep)
	if err == nil && size > end && t.isRow(text) && t.isRow(afterEnding(text[end:size])) {
		err = errQuote
	}
	if err != nil {
		size = end
		if t.format == TSV { // most programs that write TSV do not quote
			t.cells.splitPlain(text[:end], t.header.sep)
			err = nil
		}
	}
	t.consume(text, end, size)
	return err
}

// isRow reports whether the first line of text could stand alone. That tells
// two stray quotes, with requests between them, from a cell of several lines.
func (t *table) isRow(text []byte) bool {
	var cells record
	cells.splitPlain(text[:lineLen(text)], t.header.sep)
	if len(cells) < len(t.header.names) {
		return false
	}
	times := t.times
	_, err := times.parse(bytes.Trim(cells[t.header.time], `"`), t.header.sep)
	return err == nil
}

// consume drops a record of size bytes, whose first line has end bytes.
func (t *table) consume(text []byte, end, size int) {
	t.lines.skip(end)
	for rest := text[end:size]; len(rest) > 0; rest = rest[lineLen(rest):] {
		rest = afterEnding(rest)
		t.lines.skipLine()
	}
}

func (t *table) row(at Position) (row Row, err error) {
	h := &t.header
	// With cells to spare, an unquoted separator may have shifted the columns.
	if n := t.cells.width(); n > len(h.names) {
		return row, fmt.Errorf("the row has %d cells and the header %d", n, len(h.names))
	}
	for _, i := range [...]int{h.time, h.key, h.cost} {
		if i != absent && (i >= len(t.cells) || len(t.cells[i]) == 0) {
			return row, fmt.Errorf("no value in column %s", safe.Excerpt(h.names[i]))
		}
	}
	row = Row{Position: at, Cost: 1}
	if row.Time, err = t.times.parse(t.cells[h.time], h.sep); err != nil {
		return row, fmt.Errorf("time %s %w", safe.Excerpt(string(t.cells[h.time])), err)
	}
	if h.cost != absent {
		if row.Cost, err = parseCost(t.cells[h.cost], h.sep); err != nil {
			return row, fmt.Errorf("cost %s %w", safe.Excerpt(string(t.cells[h.cost])), err)
		}
	}
	if h.key != absent {
		if row.Key = t.cells[h.key]; len(row.Key) > maxKey {
			return row, fmt.Errorf("the key has %d bytes, and a limiter takes at most %d", len(row.Key), maxKey)
		}
	}
	return row, nil
}
