package input

import (
	"bytes"
	"errors"
	"fmt"
)

// table is the Source for CSV and TSV.
type table struct {
	rows
	format Format
}

func (t *table) Next() (Row, error) {
	for {
		at, text, end, err := t.peek()
		if err != nil {
			return Row{}, err
		}
		if err := t.read(text, end); err != nil {
			return Row{}, &RowError{at, err}
		}
		width := t.cells.width()
		if width == 0 {
			continue
		}
		if width > len(t.header.names) {
			// With cells to spare, an unquoted separator may have shifted the columns.
			err = &RowError{at, fmt.Errorf("the row has %d cells and the header %d", width, len(t.header.names))}
		} else {
			var row Row
			row, err = t.row(at)
			if err == nil || errors.Is(err, errAmbiguous) {
				return row, err
			}
		}
		// Exports joined end to end repeat their header, perhaps in another order.
		h, _ := readHeader(text[:end], end, t.opts)
		if h.err != nil {
			return Row{}, err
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
	_, err := times.parse(bytes.Trim(cells[t.header.index[timeColumn]], `"`), t.header.sep)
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
