// Package input reads recorded requests. Each format is a Source; all share
// one reading of lines, columns, times and costs.
package input

import (
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"github.com/weir/weir/cmd/weir/internal/safe"
	"github.com/weir/weir/internal/clientip"
)

// maxKey is the longest key that a limiter takes, in bytes.
const maxKey = 4096

// Position is where a row starts.
type Position struct {
	File string
	Line int
}

func (p Position) String() string { return fmt.Sprintf("%s:%d", safe.Text(p.File), p.Line) }

// Row is one request. Its bytes and Extras are valid until the next call of Next.
type Row struct {
	Position
	Time                int64 // Unix nanoseconds, not negative
	Key, Subject, Route []byte
	Cost                int64
	Extras              *Extras // nil unless Options ask for any
}

// Extras are a row's method, and its labels and named costs in the order of Options.
type Extras struct {
	Method []byte
	Labels [][]byte
	Costs  []int64
}

// Named is the column of a policy's label or cost.
type Named struct{ Name, Column string }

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
	Key           string // empty: an access log's ip, or else one key for all rows
	Time          string // empty: the column named time or timestamp
	Cost          string // empty: 1 a row
	Policy        bool   // Key is a policy's tenant
	Subject       string // empty: one subject for all rows
	Route         string // empty: under Policy an access log's path, or else none
	Method        string // empty: under Methods an access log's method, or else none
	Methods       bool   // the policy's routes name methods
	Labels, Costs []Named
	TimeUnit      time.Duration  // of numeric times, a power of ten; 0: seconds are assumed
	TimeLayout    string         // empty: numbers and the common layouts
	LogFormat     *LogFormat     // nil: the known formats
	Trusted       []netip.Prefix // the proxies whose X-Forwarded-For gives ip and network
}

// forLog returns o with an access log's defaults.
func (o Options) forLog() Options {
	o.Key = cmp.Or(o.Key, "ip")
	if o.Policy {
		o.Route = cmp.Or(o.Route, "path")
	}
	if o.Methods {
		o.Method = cmp.Or(o.Method, "method")
	}
	return o
}

func (o Options) keyFlag() string {
	if o.Policy {
		return "-tenant"
	}
	return "-key"
}

// Format names a kind of file.
type Format string

// The formats that Open reads.
const (
	Log   Format = "log"
	CSV   Format = "csv"
	TSV   Format = "tsv"
	JSONL Format = "jsonl"
)

// ParseFormat returns the format of that name, in any letter case.
func ParseFormat(name string) (Format, error) {
	switch f := Format(strings.ToLower(name)); f {
	case Log, CSV, TSV, JSONL:
		return f, nil
	case "ndjson", "json":
		return JSONL, nil
	default:
		return "", errors.New("want log, csv, tsv or jsonl")
	}
}

// Open returns the rows of r. The name is for messages, says by ending in .gz that r
// is to be unpacked, and gives the format by its extension if format is empty.
func Open(r io.Reader, name string, format Format, opts Options) (Source, error) {
	src, err := open(r, name, format, opts)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", safe.Text(name), err)
	}
	return src, nil
}

func open(r io.Reader, name string, format Format, opts Options) (_ Source, err error) {
	plain, packed := strings.CutSuffix(strings.ToLower(name), ".gz")
	if packed {
		r, err = gzip.NewReader(r)
		if errors.Is(err, io.EOF) {
			return nil, errors.New("the file is empty, which no gzip file is")
		} else if err != nil {
			return nil, err
		}
	}
	common := rows{lines: newLines(r), name: name, opts: opts, times: newTimeParser(opts), proxies: clientip.Trust(opts.Trusted)}
	if opts.LogFormat != nil {
		format = Log
	}
	if format == "" {
		format, _ = ParseFormat(strings.TrimPrefix(filepath.Ext(plain), "."))
	}
	if format == JSONL && isServerLog(common.lines.ahead(), opts.Key) {
		format = Log
	}
	switch format {
	case CSV, TSV:
		t := &table{rows: common, format: format}
		return t, t.findHeader()
	case JSONL:
		return &jsonLines{rows: common}, nil
	default:
		return newAccessLog(common), nil
	}
}
