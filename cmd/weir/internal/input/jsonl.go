package input

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/weir/weir/cmd/weir/internal/safe"
)

// maxNames bounds the names that are remembered for a message.
const maxNames = 200

var (
	errNotObject = errors.New("the line is not a JSON object")
	errArray     = errors.New("the file is a JSON array, and JSON Lines has one object a line: convert it with jq -c '.[]'")
)

// jsonLines is the Source for JSON Lines. Each line is its own header.
type jsonLines struct {
	rows
	object  object
	started bool
	seen    []bool   // by column: in some line
	names   []string // of any line
}

func (j *jsonLines) Next() (Row, error) {
	at, line, err := j.nextLine()
	if errors.Is(err, io.EOF) {
		return Row{}, j.end()
	}
	if err != nil {
		return Row{}, err
	}
	if rest, ok := bytes.CutPrefix(line, []byte("[")); ok && !j.started {
		if rest = bytes.TrimSpace(rest); len(rest) == 0 || rest[0] == '{' {
			return Row{}, fmt.Errorf("%v: %w", at, errArray)
		}
	}
	if line[0] != '{' {
		return Row{}, &RowError{at, errNotObject}
	}
	if !json.Valid(line) {
		return Row{}, &RowError{at, fmt.Errorf("%w: %s", errNotObject, safe.Message(json.Unmarshal(line, new(any)).Error()))}
	}
	j.started = true
	j.object.read(line)
	if !j.object.hasNames(j.header.names) || j.header.names == nil {
		j.readHeader()
	}
	if j.header.err != nil {
		return Row{}, &RowError{at, j.header.explain()}
	}

	j.cells = slices.Grow(j.cells[:0], len(j.object.values))[:len(j.object.values)]
	for _, i := range j.header.index {
		if i != absent {
			j.cells[i] = bytes.TrimSpace(textOf(j.object.values[i]))
		}
	}
	for _, c := range [...]column{timeColumn, costColumn} {
		if i := j.header.index[c]; i != absent {
			j.cells[i] = quantityOf(j.object.values[i])
		}
	}
	for _, i := range j.header.index[int(namedColumns)+len(j.opts.Labels):] {
		if i != absent {
			j.cells[i] = quantityOf(j.object.values[i])
		}
	}
	return j.row(at)
}

// readHeader finds the columns of a line. It may leave out all but its time, key and cost.
func (j *jsonLines) readHeader() {
	names := j.object.nameList()
	for _, name := range names {
		if len(j.names) < maxNames && !slices.Contains(j.names, name) {
			j.names = append(j.names, name)
		}
	}
	j.header = newSparseHeader(names, 0, j.opts, true)
	if j.seen == nil {
		j.seen = make([]bool, len(j.header.index))
	}
	for c, i := range j.header.index {
		j.seen[c] = j.seen[c] || i != absent
	}
}

// end reports a column that no line had, since that is a mistake in a flag.
func (j *jsonLines) end() error {
	if !j.started {
		return io.EOF
	}
	wanted := []string{j.opts.Subject, j.opts.Route, j.opts.Method}
	for _, n := range slices.Concat(j.opts.Labels, j.opts.Costs) {
		wanted = append(wanted, n.Column)
	}
	for i, name := range wanted {
		if name == "" || j.seen[int(subjectColumn)+i] {
			continue
		}
		if h := newHeader(j.names, 0, j.opts); h.err != nil {
			return fmt.Errorf("%s: %w", safe.Text(j.name), h.explain())
		}
	}
	return io.EOF
}

// quantityOf returns a time or cost. A JSON number is never in doubt, as 1.500 or 1E+9
// are in a table, so it is respelt in a form that is not.
func quantityOf(value []byte) []byte {
	if c := value[0]; c != '-' && (c < '0' || c > '9') {
		return bytes.TrimSpace(textOf(value))
	}
	if bytes.ContainsAny(value, "eE") {
		return bytes.ToLower(value)
	}
	if point := bytes.IndexByte(value, '.'); point >= 0 && point <= 3 && len(value)-point == 4 {
		return append(slices.Clip(value), '0')
	}
	return value
}
