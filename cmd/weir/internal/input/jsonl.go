package input

import (
	"bytes"
	"cmp"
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
	had     []bool   // by column: in some line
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
	if !j.started && opensArray(line) {
		return Row{}, fmt.Errorf("%v: %w", at, errArray)
	}
	if line[0] != '{' {
		return Row{}, &RowError{at, errNotObject}
	}
	if err := j.readObject(line); err != nil {
		return Row{}, &RowError{at, err}
	}
	return j.objectRow(at)
}

func opensArray(line []byte) bool {
	rest, ok := bytes.CutPrefix(line, []byte("["))
	rest = bytes.TrimSpace(rest)
	return ok && (len(rest) == 0 || rest[0] == '{')
}

func (j *jsonLines) readObject(line []byte) error {
	if !json.Valid(line) {
		return fmt.Errorf("%w: %s", errNotObject, safe.Message(json.Unmarshal(line, new(any)).Error()))
	}
	j.object.read(line)
	return nil
}

// objectRow makes a Row of the object just read.
func (j *jsonLines) objectRow(at Position) (Row, error) {
	j.started = true
	if !j.object.hasNames(j.header.names) || j.header.names == nil {
		j.readHeader()
	}
	if j.header.err != nil {
		return Row{}, &RowError{at, j.header.explain()}
	}

	h, values := &j.header, j.object.values
	j.cells.resize(len(values))
	fill := func(read func([]byte) []byte, indexes ...int) {
		for _, i := range indexes {
			if i != absent && i < len(values) {
				j.cells[i] = read(values[i])
			}
		}
	}
	if h.derives || !j.seen.several && h.uses(keyColumn, "ip", "network") {
		o := h.origins()
		fill(trimmedText, o.of[:]...)
		fill(trimmedText, o.client, o.took)
		fill(quantityOf, o.of[timeCell])
	}
	fill(trimmedText, h.index...)
	fill(quantityOf, h.index[timeColumn], h.index[costColumn])
	fill(quantityOf, h.index[int(namedColumns)+len(j.opts.Labels):]...)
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
	j.header = makeHeader(names, 0, j.opts, true, &unknown)
	// Flags that name a producer's own members, its key among them, read it as any other file.
	key := j.header.index[keyColumn]
	if d := jsonDialect(names); d != nil && (j.header.err != nil || key == absent || j.header.derives) {
		j.header = makeHeader(names, 0, j.opts.forLog(), true, d)
	}
	if j.had == nil {
		j.had = make([]bool, len(j.header.index))
	}
	for c, i := range j.header.index {
		j.had[c] = j.had[c] || i != absent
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
		if name == "" || j.had[int(subjectColumn)+i] {
			continue
		}
		if h := makeHeader(j.names, 0, j.opts, false, cmp.Or(jsonDialect(j.names), &unknown)); h.err != nil {
			return fmt.Errorf("%s: %w", safe.Text(j.name), h.explain())
		}
	}
	return io.EOF
}

func trimmedText(value []byte) []byte { return bytes.TrimSpace(textOf(value)) }

// quantityOf returns a time or cost. A JSON number is never in doubt, as 1.500 or 1E+9
// are in a table, so it is respelt in a form that is not.
func quantityOf(value []byte) []byte {
	if c := value[0]; c != '-' && (c < '0' || c > '9') {
		return trimmedText(value)
	}
	if bytes.ContainsAny(value, "eE") {
		return bytes.ToLower(value)
	}
	if point := bytes.IndexByte(value, '.'); point >= 0 && point <= 3 && len(value)-point == 4 {
		return append(slices.Clip(value), '0')
	}
	return value
}
