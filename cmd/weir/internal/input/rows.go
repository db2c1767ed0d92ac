package input

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/weir/weir/cmd/weir/internal/safe"
	"github.com/weir/weir/internal/clientip"
	"github.com/weir/weir/internal/view"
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
	extras Extras

	raw     []byte // the last of nextLine's lines, with its padding
	derived [logWidth][]byte
	proxies clientip.Proxies
	seen    seen
}

// peek is lines.peek, with errors as Source.Next gives them.
func (r *rows) peek() (at Position, text []byte, end int, err error) {
	at = Position{File: r.name, Line: r.lines.line}
	text, end, err = r.lines.peek()
	switch {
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
			r.raw = text[:end]
			return at, line, nil
		}
	}
}

// cell returns the cell in a column, or nil.
func (r *rows) cell(c column) []byte {
	i := r.header.index[c]
	if n := len(r.header.names); i >= n {
		return r.derived[i-n]
	}
	return r.ownCell(i)
}

// row reads the cells. A subject and a route may be empty.
func (r *rows) row(at Position) (row Row, err error) {
	h := &r.header
	if h.derives {
		if r.isConnection() {
			return row, &RowError{at, errConnection}
		}
		for _, i := range h.index {
			if c := i - len(h.names); c >= 0 {
				r.derived[c] = r.derive(c)
			}
		}
	}
	for _, c := range [...]column{timeColumn, keyColumn, costColumn} {
		if h.index[c] != absent && len(r.cell(c)) == 0 {
			return row, &RowError{at, fmt.Errorf("no value in column %s", safe.Excerpt(h.name(c)))}
		}
	}
	row = Row{Position: at, Key: r.cell(keyColumn), Subject: r.cell(subjectColumn), Route: r.cell(routeColumn), Cost: 1}
	if !h.plainPaths && len(row.Route) > 0 {
		row.Route = routeOf(row.Route)
	}
	row.Time, err = r.times.parse(r.cell(timeColumn), h.sep)
	if err != nil {
		return row, badValue(at, "time", r.cell(timeColumn), err)
	}
	if h.index[timeColumn] == len(h.names)+timeCell {
		row.Time = max(row.Time-int64(r.took()), 0)
	}
	if h.index[costColumn] != absent {
		row.Cost, err = parseCost(r.cell(costColumn), h.sep)
		if err != nil {
			return row, badValue(at, "cost", r.cell(costColumn), err)
		}
	}
	if n := max(len(row.Key), len(row.Subject)); n > maxKey {
		return row, &RowError{at, fmt.Errorf("the key has %d bytes, and a limiter takes at most %d", n, maxKey)}
	}
	if h.index[methodColumn] != absent || len(h.index) > int(namedColumns) {
		row.Extras, err = &r.extras, r.readExtras(at)
	}
	if err == nil && !r.seen.several {
		r.watch(&row)
	}
	return row, err
}

// readExtras takes an empty label as a value like any other, and an empty cost as 0.
func (r *rows) readExtras(at Position) (err error) {
	x, c := &r.extras, namedColumns
	x.Method = r.cell(methodColumn)
	x.Labels = x.Labels[:0]
	x.Costs = x.Costs[:0]
	for _, label := range r.opts.Labels {
		if n := len(r.cell(c)); n > maxKey {
			return &RowError{at, fmt.Errorf("the label %s has %d bytes, and the most is %d", safe.Excerpt(label.Name), n, maxKey)}
		}
		x.Labels, c = append(x.Labels, r.cell(c)), c+1
	}
	for _, cost := range r.opts.Costs {
		var n int64
		if cell := r.cell(c); len(cell) > 0 {
			n, err = parseCost(cell, r.header.sep)
			if err != nil {
				return badValue(at, safe.Text(cost.Name)+" cost", cell, err)
			}
		}
		x.Costs, c = append(x.Costs, n), c+1
	}
	return nil
}

// routeOf makes a path of a URL, also after a method. Any other text is a route as it is.
func routeOf(cell []byte) []byte {
	start := 0
	if cell[0] != '/' {
		start = MethodLen(view.String(cell))
	}
	switch target := cell[start:]; {
	case !bytes.HasPrefix(target, []byte("/")) && !bytes.Contains(target, []byte("://")):
		return cell
	case start == 0:
		return pathOf(target)
	default:
		return append(cell[:start:start], pathOf(target)...)
	}
}

// MethodLen returns the length of the method that starts a route, with the space after it, or 0.
// As for the engine, a word that is not in capitals is a method only before a path.
func MethodLen(route string) int {
	after := strings.TrimLeftFunc(route, func(c rune) bool { return c|0x20 >= 'a' && c|0x20 <= 'z' })
	word, path := route[:len(route)-len(after)], strings.TrimLeft(after, " \t")
	if word == "" || path == after || word != strings.ToUpper(word) && !strings.HasPrefix(path, "/") {
		return 0
	}
	return len(route) - len(path)
}

func badValue(at Position, what string, cell []byte, cause error) error {
	err := fmt.Errorf("%s %s %w", what, safe.Excerpt(string(cell)), cause)
	if errors.Is(err, errAmbiguous) {
		return fmt.Errorf("%v: %w", at, err)
	}
	return &RowError{at, err}
}
