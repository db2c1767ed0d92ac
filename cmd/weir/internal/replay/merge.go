package replay

import (
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/weir/weir/cmd/weir/internal/input"
	"github.com/weir/weir/cmd/weir/internal/safe"
)

const (
	maxNamed      = 10 // unreadable rows that are named
	progressEvery = 1 << 14
)

// file is one input, and how far it has been read.
type file struct {
	input.Source
	name     string
	newest   int64 // 0 before its first row, and the largest time after its last
	readable bool
	firstBad *input.RowError
	ordered  *oldestFirst // nil before the first read
}

// merger yields the rows of several files in time order. It always reads the file
// that is furthest behind, and so holds only the rows within Reorder of that one.
type merger struct {
	*Config
	result *Result
	files  []file
	behind int // the file to read next
	keys   keys
	order  reorder
	worst  struct {
		by time.Duration
		at input.Position
	}
	oneClient, noForwarded sharedWarning
}

// sharedWarning is one warning for all the files that earn it.
type sharedWarning struct {
	first string
	more  int64
}

func (d *sharedWarning) add(file, text string) {
	switch {
	case text == "":
	case d.first == "":
		d.first = safe.Text(file) + ": " + text
	default:
		d.more++
	}
}

func (d *sharedWarning) report(warn func(string)) {
	if d.more > 0 {
		warn(fmt.Sprintf("%s (likewise in %s)", d.first, Count(d.more, "more file")))
	} else if d.first != "" {
		warn(d.first)
	}
}

// spooled shows progress through rows that are not yet among the requests.
func (m *merger) spooled(rows int64) {
	if m.Progress != nil {
		m.Progress(m.result.Requests + m.result.Skipped + rows)
	}
}

// close frees the temporary files of a replay that has ended early.
func (m *merger) close() {
	for _, f := range m.files {
		if f.ordered != nil {
			f.ordered.spool.close()
		}
	}
}

func (m *merger) position(req request) input.Position {
	return input.Position{File: m.files[req.file].name, Line: max(req.line, -req.line)}
}

// next returns io.EOF at the end.
func (m *merger) next() (request, error) {
	for {
		// No row that is in time can come before this one any more.
		bound := request{time: m.files[m.behind].newest, file: int32(m.behind), line: math.MaxInt}
		ended := bound.time == math.MaxInt64
		if !ended {
			bound.time -= int64(m.Reorder)
		}
		if req, ok := m.order.pop(&bound); ok {
			return req, nil
		}
		if ended {
			return request{}, m.finish()
		}
		before := m.files[m.behind].newest
		if err := m.read(); err != nil {
			return request{}, err
		}
		if m.files[m.behind].newest != before {
			m.findBehind()
		}
	}
}

func (m *merger) findBehind() {
	m.behind = 0
	for i := range m.files {
		if m.files[i].newest < m.files[m.behind].newest {
			m.behind = i
		}
	}
}

func (m *merger) read() error {
	f, res := &m.files[m.behind], m.result
	if rows := res.Requests + res.Skipped; rows%progressEvery == 0 && m.Progress != nil {
		m.Progress(rows)
	}
	if f.ordered == nil {
		f.ordered = newOldestFirst(f.Source, m.Reorder, m.spooled)
	}
	src := f.Source
	if !f.ordered.passing {
		src = f.ordered
	}
	row, err := src.Next()
	if err != nil {
		return m.noRow(f, err)
	}
	res.Requests++
	f.name = row.File
	f.newest = max(f.newest, row.Time)
	f.readable = true
	if late := time.Duration(f.newest - row.Time); late > m.Reorder {
		res.Late++
		if late > m.worst.by {
			m.worst.by, m.worst.at = late, row.Position
		}
	}
	req := request{row.Time, row.Line, int32(m.behind), int32(m.keys.id(row.Key, row.Subject)), row.Cost, string(row.Route), nil}
	if f.ordered.reversed {
		req.line = -req.line
	}
	if row.Extras != nil {
		req.extras = m.newExtras(row.Extras)
	}
	m.order.push(req)
	return nil
}

func (m *merger) noRow(f *file, err error) error {
	var bad *input.RowError
	skip := errors.As(err, &bad)
	switch {
	case skip:
		if f.firstBad == nil {
			f.firstBad = bad
		}
		m.result.Skipped++
		if m.result.Skipped <= maxNamed {
			m.Warn(fmt.Sprintf("%v: skipped: %v", bad.Position, bad.Cause))
		}
	case !errors.Is(err, io.EOF):
		return err
	case !f.readable && f.firstBad != nil:
		// A file of the wrong kind must not be left out of the result with only a warning.
		return fmt.Errorf("%s: no readable row: line %d: %w", safe.Text(f.firstBad.File), f.firstBad.Line, f.firstBad.Cause)
	default:
		if src, ok := f.Source.(interface{ Doubts() input.Doubts }); ok {
			d := src.Doubts()
			m.oneClient.add(f.name, d.OneClient)
			m.noForwarded.add(f.name, d.NoForwarded)
		}
		f.ordered.spool.close()
		f.Source = nil
		f.ordered = nil
		f.newest = math.MaxInt64
	}
	return nil
}

func (m *merger) finish() error {
	res := m.result
	if res.Requests == 0 {
		return errors.New("no readable row: the input is empty, or has only a header")
	}
	if res.Skipped > maxNamed {
		m.Warn(fmt.Sprintf("and %d more skipped", res.Skipped-maxNamed))
	}
	if res.Late > 0 {
		m.Warn(fmt.Sprintf("%s came more than %v late, and had to be judged at the replay's current time; the worst is %v: sort the file, or give -reorder %v",
			Count(res.Late, "row"), m.Reorder, m.worst.at, m.worst.by))
	}
	m.oneClient.report(m.Warn)
	m.noForwarded.report(m.Warn)
	if a, b, found := m.keys.lookAlikes(); found {
		m.Warn(fmt.Sprintf("keys such as %+.60q and %+.60q look alike, and are counted apart, as a limiter would count them", a, b))
	}
	return io.EOF
}
