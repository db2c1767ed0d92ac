package main

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"os"

	"github.com/weir/weir/cmd/weir/internal/input"
	"github.com/weir/weir/cmd/weir/internal/replay"
	"github.com/weir/weir/cmd/weir/internal/report"
	"github.com/weir/weir/engine"
)

func replayCommand(args []string, stdin io.Reader, stdout io.Writer, status *statusLine) error {
	f, err := parseReplayFlags(args, stdout)
	if errors.Is(err, flag.ErrHelp) {
		return nil
	}
	if err != nil {
		return err
	}
	if f.columns.Policy {
		f.config.Policy, err = engine.LoadPolicy(f.config.PolicyName)
		if err != nil {
			return err
		}
		if err := f.fitPolicy(); err != nil {
			return usageError{err}
		}
	}

	result, err := f.replay(stdin, status)
	if err != nil {
		return err
	}

	write := report.Text
	if f.json {
		write = report.JSON
	}
	// Neither output is given up because the other fails.
	return errors.Join(writePage(f.html, result), write(stdout, result))
}

// replay opens the files, and runs their rows through f.config.
func (f *replayFlags) replay(stdin io.Reader, status *statusLine) (*replay.Result, error) {
	f.config.Warn, f.config.Progress = status.warn, status.progress
	var sources []input.Source
	for _, name := range f.files {
		r := stdin
		if name == "-" {
			name = "standard input"
		} else {
			file, err := os.Open(name)
			if err != nil {
				return nil, err
			}
			defer func() { _ = file.Close() }()
			r = file
		}
		src, err := input.Open(status.watch(r), name, f.format, f.columns)
		if err != nil {
			return nil, err
		}
		sources = append(sources, src)
	}
	defer status.clear()
	return replay.Run(sources, f.config)
}

func writePage(path string, result *replay.Result) error {
	if path == "" {
		return nil
	}
	var page bytes.Buffer
	if err := report.HTML(&page, result); err != nil {
		return err
	}
	return os.WriteFile(path, page.Bytes(), 0o666)
}
