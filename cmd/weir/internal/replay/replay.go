// Package replay runs recorded requests through real limiters or a real engine, with
// the recorded times as the clock.
package replay

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/cmd/weir/internal/input"
	"github.com/weir/weir/engine"
)

// maxSpan is how long a limiter's time runs.
const maxSpan = 40 * 365 * 24 * time.Hour

// Config says what to replay the rows through.
type Config struct {
	Limits        []weir.Limit
	Policy        *engine.Policy // may be nil
	PolicyName    string
	Labels, Costs []input.Named    // as in the sources' Options
	Reorder       time.Duration    // how late a row may come
	Warn          func(string)     // gets one line of terminal-safe text a call
	Progress      func(rows int64) // may be nil

	// Record, if set, gets each request as the limits do. Its keys are numbered from 0.
	Record func(time int64, key int32, cost int64)
	// MaxRequests, if set, is the most that Record has room for. More are an error.
	MaxRequests int64
}

// clock is the replay's current time.
type clock struct{ now int64 }

func (c *clock) Now() time.Time { return time.Unix(0, c.now) }

// Run judges every row of sources, in time order with ties in file order. A file
// that is sorted newest first is read from its end.
func Run(sources []input.Source, cfg Config) (*Result, error) {
	res := new(Result)
	m := &merger{Config: &cfg, result: res, files: make([]file, len(sources))}
	for i, src := range sources {
		m.files[i].Source = src
	}
	defer m.close()
	first, err := m.next()
	if err != nil {
		return nil, err
	}
	// A limiter's time starts at New, so that waits for the first request.
	now, known := &clock{first.time}, new(names)
	trials, err := newTrials(&cfg, now, known)
	if err != nil {
		return nil, err
	}

	// Reading takes as long as judging, so each has a goroutine.
	full, empty := make(chan batch, batches), make(chan []request, batches)
	for range batches {
		empty <- make([]request, 0, batchSize)
	}
	go func() {
		defer close(full)
		err = sendRequests(m, first, empty, full)
	}()
	for b := range full {
		*known = b.names
		for i := range b.requests {
			req := &b.requests[i]
			now.now = max(now.now, req.time)
			req.time = now.now
			if cfg.Record != nil {
				cfg.Record(req.time, req.key, req.cost)
			}
			for _, t := range trials {
				t.try(req)
			}
		}
		empty <- b.requests[:0]
	}
	if !errors.Is(err, io.EOF) {
		return nil, err
	}
	res.names = *known
	res.Keys = int64(len(*known))
	res.From = time.Unix(0, first.time).UTC()
	res.To = now.Now().UTC()
	for _, t := range trials {
		o := t.outcome()
		res.Limits = append(res.Limits, o)
		if o.Period > 0 && o.Period < time.Second && !t.timeline.subSecond {
			cfg.Warn(fmt.Sprintf("the times are whole seconds, too coarse for %s: its denials are overstated", o.Limit))
		}
	}
	return res, nil
}

const batches, batchSize = 4, 4096

type batch struct {
	requests []request
	names    names // safe to share, since the merger only appends to its own
}

// sendRequests sends first and the rest of m's requests, and returns why they ended.
func sendRequests(m *merger, first request, empty <-chan []request, full chan<- batch) (err error) {
	for req := first; err == nil; {
		requests := <-empty
		for ; err == nil && len(requests) < batchSize; req, err = m.next() {
			if time.Duration(req.time-first.time) > maxSpan {
				return fmt.Errorf("%v is more than 40 years after %v: check both times", m.position(req), m.position(first))
			}
			if m.MaxRequests > 0 && m.result.Requests > m.MaxRequests {
				return fmt.Errorf("more than %d requests, the most that are held in memory: give fewer files, or a shorter span", m.MaxRequests)
			}
			requests = append(requests, req)
		}
		full <- batch{requests, m.keys.pairs}
	}
	return err
}
