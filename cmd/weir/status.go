package main

import (
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"
)

// A run shows its progress after the first of these, and then at the second.
const quietFor, redrawEvery = time.Second, 200 * time.Millisecond

// statusLine is standard error: warnings and, on a terminal, a line of progress under them.
type statusLine struct {
	w        io.Writer
	terminal bool
	due      time.Time
	shown    int // the length of the line now on the terminal

	read, size int64
	unsized    bool // some input has no size
}

func newStatusLine(w io.Writer) *statusLine {
	info := stat(w)
	return &statusLine{w: w, terminal: info != nil && info.Mode()&fs.ModeCharDevice != 0, due: time.Now().Add(quietFor)}
}

// stat returns nil unless stream is a file.
func stat(stream any) fs.FileInfo {
	if f, ok := stream.(interface{ Stat() (fs.FileInfo, error) }); ok {
		if info, err := f.Stat(); err == nil {
			return info
		}
	}
	return nil
}

func (s *statusLine) warn(message string) {
	s.clear()
	_, _ = fmt.Fprintln(s.w, "weir:", message)
}

// watch counts what is read from r towards the progress.
func (s *statusLine) watch(r io.Reader) io.Reader {
	if info := stat(r); info != nil && info.Mode().IsRegular() {
		s.size += info.Size()
	} else {
		s.unsized = true
	}
	return counted{r, &s.read}
}

type counted struct {
	io.Reader
	total *int64
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	*c.total += int64(n)
	return n, err
}

func (s *statusLine) progress(rows int64) {
	if !s.terminal || time.Now().Before(s.due) {
		return
	}
	line := fmt.Sprintf("weir: %d rows", rows)
	if !s.unsized && s.size > 0 {
		line += fmt.Sprintf(", %d%%", min(100*s.read/s.size, 100))
	}
	_, _ = io.WriteString(s.w, "\r"+line)
	s.shown, s.due = len(line), time.Now().Add(redrawEvery)
}

func (s *statusLine) clear() {
	if s.shown > 0 {
		_, _ = io.WriteString(s.w, "\r"+strings.Repeat(" ", s.shown)+"\r")
		s.shown = 0
	}
}
