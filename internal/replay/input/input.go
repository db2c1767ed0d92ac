// Package input reads recorded requests. Each format is a Source; all share
// one reading of lines, times and costs.
package input

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"github.com/weir/weir/internal/replay/safe"
)

// maxKey is the longest key that a limiter takes, in bytes.
const maxKey = 4096

// Position is where a row starts.
type Position struct {
	File string
	Line int
}

func (p Position) String() string { return fmt.Sprintf("%s:%d", safe.Text(p.File), p.Line) }

// Row is one request.
type Row struct {
	Position
	Time int64  // Unix nanoseconds, not negative
	Key  []byte // valid until the next call of Next
	Cost int64
}

// Source yields rows in file order.
type Source interface {
	// Next returns io.EOF at the end. After a *RowError the caller may go on;
	// any other error is final.
	Next() (Row, error)
}

// RowError reports a row that cannot be read.
type RowError struct {
	Position
	Cause error
}

func (e *RowError) Error() string { return fmt.Sprintf("%v: %v", e.Position, e.Cause) }

// errAmbiguous marks a value with two readings. It ends the replay: skipping
// only the rows that happen to be ambiguous would bias the result.
var errAmbiguous = errors.New("is ambiguous")

// Options say which columns to read, and how.
type Options struct {
	Key        string        // empty: one key for all rows
	Time       string        // empty: the column named time or timestamp
	Cost       string        // empty: 1 a row
	TimeUnit   time.Duration // of numeric times, a power of ten; 0: seconds are assumed
	TimeLayout string        // empty: numbers and the common layouts
}

// Format names a kind of file.
type Format string

// The formats that Open reads.
const (
	CSV Format = "csv"
	TSV Format = "tsv"
)

// ParseFormat returns the format of that name, in any letter case.
func ParseFormat(name string) (Format, error) {
	switch f := Format(strings.ToLower(name)); f {
	case CSV, TSV:
		return f, nil
	default:
		return "", errors.New("want csv or tsv")
	}
}

// Open returns the rows of r. The name is for messages and, if format is
// empty, gives the format by its extension.
func Open(r io.Reader, name string, format Format, opts Options) (Source, error) {
	if format == "" {
		var err error
		if format, err = ParseFormat(strings.TrimPrefix(filepath.Ext(name), ".")); err != nil {
			return nil, fmt.Errorf("%s: the name does not give the format: add -format csv or -format tsv", safe.Text(name))
		}
	}
	t := &table{lines: newLines(r), name: name, format: format, opts: opts, times: newTimeParser(opts)}
	if err := t.findHeader(); err != nil {
		return nil, fmt.Errorf("%s: %w", safe.Text(name), err)
	}
	return t, nil
}
