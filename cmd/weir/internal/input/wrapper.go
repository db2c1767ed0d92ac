package input

import (
	"bytes"
	"errors"
	"slices"
	"time"
)

// dockerPiece is the size at which Docker splits a line.
const dockerPiece = 16 << 10

var errUnfinished = errors.New("the file ends inside a line that was split")

// piece is what a container's runtime wrapped: a line that the program wrote, or part of one.
type piece struct {
	text   []byte
	stream int // 0 for stdout, 1 for stderr
	more   bool
}

var streams = []string{"stdout", "stderr"}

// criPiece reads "time stream P|F text".
func criPiece(line []byte) (p piece, ok bool) {
	stamp, rest := cutWord(line)
	stream, rest := cutWord(rest)
	p.stream = slices.Index(streams, string(stream))
	if p.stream < 0 {
		return p, false
	}
	tag, text := cutWord(rest)
	p.text, p.more = text, string(tag) == "P"
	_, err := time.Parse(time.RFC3339, string(stamp))
	return p, err == nil && (p.more || string(tag) == "F")
}

// dockerPiece reads an object of Docker's json-file driver.
func (o *object) dockerPiece() (p piece, ok bool) {
	text, stream := o.member("log"), o.member("stream")
	if text == nil || stream == nil {
		return p, false
	}
	p.text, p.stream = textOf(text), slices.Index(streams, string(textOf(stream)))
	p.more = len(p.text) >= dockerPiece && !bytes.HasSuffix(p.text, []byte("\n"))
	return p, p.stream >= 0
}

// joiner puts split lines together. The two streams' pieces may alternate.
type joiner [2]struct {
	at   Position
	text []byte
}

// add returns the line that p ends and where that began, or no line if more is to come.
func (j *joiner) add(at Position, p piece) (Position, []byte, error) {
	held := &j[p.stream]
	if len(held.text) == 0 {
		held.at = at
	}
	if len(held.text) <= maxLine {
		held.text = append(held.text, p.text...)
	}
	if p.more {
		return at, nil, nil
	}
	line := held.text
	held.text = line[:0]
	if len(line) > maxLine {
		return held.at, nil, errLongLine
	}
	line = bytes.TrimSpace(line)
	if lineLen(line) < len(line) {
		return held.at, nil, errNotLog
	}
	return held.at, line, nil
}

// unfinished drops a line whose end never came, and reports it.
func (j *joiner) unfinished() error {
	for i := range j {
		if len(j[i].text) > 0 {
			j[i].text = nil
			return &RowError{j[i].at, errUnfinished}
		}
	}
	return nil
}
