package replay

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/weir/weir/cmd/weir/internal/input"
)

// A block ends at either bound.
const blockRows, blockBytes = 8192, 1 << 20

// oldestFirst is a Source that turns a file round if it is sorted newest first. It reads one
// block ahead. Only if the times fall there does it read the whole file, into a spool.
type oldestFirst struct {
	input.Source
	progress func(rows int64)
	trend    trend

	block    []input.Row
	size     int // of the block's text
	spool    spool
	decided  bool
	reversed bool
	passing  bool // the rest may be read from the Source itself
	ended    bool // the Source has
}

// trend measures how well a file's times fit each direction.
type trend struct {
	reorder               int64
	rows                  int64
	last, oldest, newest  int64
	rose, fell            bool
	lateForward, lateBack int64
}

func (t *trend) add(at int64) {
	t.rows++
	if t.rows == 1 {
		t.last = at
		t.oldest = at
		t.newest = at
	}
	t.rose, t.fell = t.rose || at > t.last, t.fell || at < t.last
	t.last = at
	t.oldest = min(t.oldest, at)
	t.newest = max(t.newest, at)
	if t.newest-at > t.reorder {
		t.lateForward++
	}
	if at-t.oldest > t.reorder {
		t.lateBack++
	}
}

// newestFirst holds if the times only fall, or if far fewer rows would be late that way.
func (t *trend) newestFirst() bool { return t.fell && !t.rose || t.lateForward > 1+2*t.lateBack }

func newOldestFirst(src input.Source, reorder time.Duration, progress func(int64)) *oldestFirst {
	return &oldestFirst{Source: src, progress: progress, trend: trend{reorder: int64(reorder)}}
}

func (o *oldestFirst) Next() (row input.Row, err error) {
	for !o.decided {
		if err := o.readAhead(); err != nil {
			return row, err // after a RowError, the next call goes on
		}
	}
	if len(o.block) == 0 {
		o.block = nil
		if len(o.spool.blocks) == 0 {
			if o.ended {
				return row, io.EOF
			}
			o.passing = true
			return o.Source.Next()
		}
		o.block, err = o.spool.take(o.reversed)
		if err != nil {
			return row, err
		}
	}
	if last := len(o.block) - 1; o.reversed {
		row, o.block = o.block[last], o.block[:last]
	} else {
		row, o.block = o.block[0], o.block[1:]
	}
	return row, nil
}

func (o *oldestFirst) readAhead() error {
	row, err := o.Source.Next()
	spooling := len(o.spool.blocks) > 0
	if errors.Is(err, io.EOF) {
		o.decided = true
		o.ended = true
		o.reversed = o.trend.newestFirst()
		if spooling && !o.reversed {
			return o.flush()
		}
		return nil
	}
	if err != nil {
		return err
	}
	o.trend.add(row.Time)
	o.keep(row)
	switch full := len(o.block) >= blockRows || o.size >= blockBytes; {
	case !full, !spooling && !o.trend.rose && !o.trend.fell:
		// Rows of one time show no direction, and the merger would hold them all anyway.
		return nil
	case spooling || runsBackwards(o.block):
		return o.flush()
	}
	o.decided = true
	return nil
}

// runsBackwards reports whether the second half of rows is older than the first, on average.
func runsBackwards(rows []input.Row) bool {
	var sum float64
	for i := range len(rows) / 2 {
		sum += float64(rows[len(rows)-1-i].Time - rows[i].Time)
	}
	return sum < 0
}

// keep adds a copy of row to the block.
func (o *oldestFirst) keep(row input.Row) {
	clone := func(b []byte) []byte {
		o.size += len(b)
		return bytes.Clone(b)
	}
	row.Key = clone(row.Key)
	row.Subject = clone(row.Subject)
	row.Route = clone(row.Route)
	if x := row.Extras; x != nil {
		row.Extras = &input.Extras{Method: clone(x.Method), Costs: slices.Clone(x.Costs)}
		for _, label := range x.Labels {
			row.Extras.Labels = append(row.Extras.Labels, clone(label))
		}
	}
	o.block = append(o.block, row)
}

func (o *oldestFirst) flush() error {
	if len(o.block) == 0 {
		return nil
	}
	o.progress(o.trend.rows)
	err := o.spool.add(o.block)
	o.block, o.size = o.block[:0], 0
	return err
}
