// Package replay runs recorded requests through real limiters, with the
// recorded times as the clock.
package replay

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/replay/input"
)

const (
	maxNamed = 10                        // unreadable rows that are named
	maxSpan  = 40 * 365 * 24 * time.Hour // how long a limiter's time runs
)

// Config says what to replay the rows through.
type Config struct {
	Limits  []weir.Limit
	Reorder time.Duration // how late a row may come
	Warn    func(string)  // gets one line of terminal-safe text a call
}

// clock is the replay's current time.
type clock struct{ now int64 }

func (c *clock) Now() time.Time { return time.Unix(0, c.now) }

type run struct {
	Config
	result Result
	keys   keys
	order  reorder
	clock  clock
	trials []*trial
	first  request // the first that was judged
	latest struct {
		by time.Duration
		at input.Position
	}
}

// Run judges every row of src by each limit, in time order with ties in file
// order.
func Run(src input.Source, cfg Config) (*Result, error) {
	r := &run{Config: cfg, order: reorder{window: cfg.Reorder}}
	for {
		row, err := src.Next()
		if err == nil {
			r.add(row)
			err = r.drain(r.order.settled())
		}
		if err == nil {
			continue
		}
		if errors.Is(err, io.EOF) {
			return r.finish()
		}
		bad, ok := errors.AsType[*input.RowError](err)
		if !ok {
			return nil, err
		}
		if r.result.Skipped++; r.result.Skipped <= maxNamed {
			r.Warn(fmt.Sprintf("%v: skipped: %v", bad.Position, bad.Cause))
		}
	}
}

func (r *run) add(row input.Row) {
	r.result.Requests++
	late := r.order.push(request{time: row.Time, key: r.keys.id(row.Key), cost: row.Cost, at: row.Position})
	if late > r.Reorder {
		r.result.Late++
		if late > r.latest.by {
			r.latest.by, r.latest.at = late, row.Position
		}
	}
}

// drain judges the waiting requests up to the given time.
func (r *run) drain(until int64) error {
	for {
		req, ok := r.order.pop(until)
		if !ok {
			return nil
		}
		r.clock.now = max(r.clock.now, req.time)
		if r.trials == nil {
			if err := r.start(req); err != nil {
				return err
			}
		}
		if time.Duration(req.time-r.first.time) > maxSpan {
			return fmt.Errorf("%v is more than 40 years after %v: check both times", req.at, r.first.at)
		}
		for _, t := range r.trials {
			t.judge(r.clock.now, req.key, r.keys.names[req.key], req.cost)
		}
	}
}

// start waits for the first request, because a limiter's time starts at New.
func (r *run) start(first request) error {
	r.first = first
	for _, limit := range r.Limits {
		t, err := newTrial(limit, &r.clock)
		if err != nil {
			return err
		}
		r.trials = append(r.trials, t)
	}
	return nil
}

func (r *run) finish() (*Result, error) {
	if err := r.drain(endOfInput); err != nil {
		return nil, err
	}
	res := &r.result
	if res.Skipped > maxNamed {
		r.Warn(fmt.Sprintf("and %d more skipped", res.Skipped-maxNamed))
	}
	switch {
	case res.Requests == 0 && res.Skipped == 0:
		return nil, errors.New("no readable row: the file has only a header")
	case res.Requests == 0:
		return nil, fmt.Errorf("no readable row: %d skipped", res.Skipped)
	case res.Late > 0:
		r.Warn(fmt.Sprintf("%s came more than %v late, and had to be judged at the replay's current time; the worst is %v: sort the file, or give -reorder %v",
			count(res.Late, "row"), r.Reorder, r.latest.at, r.latest.by))
	}
	res.Keys = int64(len(r.keys.names))
	for _, t := range r.trials {
		res.Limits = append(res.Limits, t.outcome(r.keys.names))
	}
	return res, nil
}

// keys numbers the distinct keys from 0, so that each is stored once.
type keys struct {
	ids   map[string]int
	names []string
}

func (k *keys) id(key []byte) int {
	id, ok := k.ids[string(key)]
	if !ok {
		if k.ids == nil {
			k.ids = map[string]int{}
		}
		id = len(k.names)
		k.names = append(k.names, string(key))
		k.ids[k.names[id]] = id
	}
	return id
}
