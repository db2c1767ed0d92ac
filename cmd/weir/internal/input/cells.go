package input

import (
	"bytes"
	"errors"
	"slices"
)

var errQuote = errors.New("a quoted cell does not end with a quote")

// record is a row's cells, without their quotes and padding. It is not read by
// encoding/csv, which lets one stray quote take the rest of the file into memory.
type record [][]byte

// split reads the record at the start of text, whose first line is end bytes
// long. It returns the record's length, more than end if a quoted cell holds
// a line ending.
func (r *record) split(text []byte, end int, sep byte) (int, error) {
	*r = (*r)[:0]
	for at := 0; ; at++ {
		at = skipPadding(text[:end], at, sep)
		var cell []byte
		if at < end && text[at] == '"' {
			var n int
			cell, n = unquote(text[at:min(len(text), maxLine)])
			if n == 0 {
				return 0, errQuote
			}
			at += n
			if at > end {
				end = at + lineLen(text[at:])
			}
			if end > maxLine {
				return 0, errLongLine
			}
			at = skipPadding(text[:end], at, sep)
			if at < end && text[at] != sep {
				return 0, errQuote
			}
		} else {
			cell, _, _ = bytes.Cut(text[at:end], []byte{sep})
			at += len(cell)
		}
		*r = append(*r, bytes.TrimSpace(cell))
		if at == end {
			return end, nil
		}
	}
}

// splitPlain reads a line in which quotes are ordinary characters.
func (r *record) splitPlain(line []byte, sep byte) {
	*r = (*r)[:0]
	for cell := range bytes.SplitSeq(line, []byte{sep}) {
		*r = append(*r, bytes.TrimSpace(cell))
	}
}

// resize makes room for n cells, which the caller sets.
func (r *record) resize(n int) { *r = slices.Grow((*r)[:0], n)[:n] }

// width counts the cells up to the last that is not empty.
func (r record) width() int {
	n := len(r)
	for n > 0 && len(r[n-1]) == 0 {
		n--
	}
	return n
}

func skipPadding(line []byte, at int, sep byte) int {
	for at < len(line) && line[at] != sep && (line[at] == ' ' || line[at] == '\t') {
		at++
	}
	return at
}

// unquote reads the quoted cell that starts b, and returns its length with
// the quotes: 0 if it is not closed.
func unquote(b []byte) (cell []byte, n int) {
	doubled := false
	for n = 1; ; n++ {
		i := bytes.IndexByte(b[n:], '"')
		if i < 0 {
			return nil, 0
		}
		n += i + 1
		if n == len(b) || b[n] != '"' {
			break
		}
		doubled = true
	}
	cell = b[1 : n-1]
	if doubled {
		cell = bytes.ReplaceAll(cell, []byte(`""`), []byte(`"`))
	}
	return cell, n
}
