package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/replay"
	"github.com/weir/weir/internal/replay/input"
)

const replayUsage = `Usage: weir replay [flags] FILE

Shows what each limit would have done to the requests in a CSV or TSV file.

  weir replay -key client -limit 100/m -limit "sliding-window 100/m" requests.csv

Flags:
`

type replayFlags struct {
	config  replay.Config
	columns input.Options
	format  input.Format
	json    bool
}

func replayCommand(args []string, stdout io.Writer, warn func(string)) error {
	f := replayFlags{config: replay.Config{Warn: warn}}
	set := f.flagSet()
	files, err := parseAnywhere(set, args)
	if errors.Is(err, flag.ErrHelp) {
		_, err = io.WriteString(stdout, replayUsage)
		set.SetOutput(stdout)
		set.PrintDefaults()
		return err
	}
	if err == nil {
		err = f.check(files)
	}
	if err != nil {
		return usageError{fmt.Errorf(`%w (see "weir replay -h")`, err)}
	}
	file, err := os.Open(files[0])
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	src, err := input.Open(file, files[0], f.format, f.columns)
	if err != nil {
		return err
	}
	result, err := replay.Run(src, f.config)
	if err != nil {
		return err
	}
	if f.json {
		return result.WriteJSON(stdout)
	}
	return result.WriteText(stdout)
}

func (f *replayFlags) flagSet() *flag.FlagSet {
	set := flag.NewFlagSet("replay", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.Func("limit", "a `limit`, such as 100/s or \"sliding-window 600/m\"; repeat it to compare several", f.addLimit)
	set.StringVar(&f.columns.Key, "key", "", "the `column` to limit by (default: one key for all rows)")
	set.StringVar(&f.columns.Time, "time", "", "the `column` of times (default: time or timestamp)")
	set.StringVar(&f.columns.Cost, "cost", "", "the `column` of costs (default: 1 a row)")
	set.Func("time-unit", "the `unit` of numeric times: s (default), ms, us or ns", f.setTimeUnit)
	set.StringVar(&f.columns.TimeLayout, "time-layout", "", "the Go `layout` of times, such as \"02/01/2006 15:04:05\"")
	set.Func("format", "the file's `format`: csv or tsv (default: by its extension)", func(name string) (err error) {
		f.format, err = input.ParseFormat(name)
		return err
	})
	set.DurationVar(&f.config.Reorder, "reorder", 5*time.Minute, "how late a row may come and still be judged in time order")
	set.BoolVar(&f.json, "json", false, "write the result as JSON")
	return set
}

func (f *replayFlags) addLimit(text string) error {
	limit, err := weir.ParseLimit(text)
	if err != nil {
		return err
	}
	// Refuse what no Limiter can hold before reading any of the file.
	if _, err := weir.New[string](limit); err != nil {
		return err
	}
	f.config.Limits = append(f.config.Limits, limit)
	return nil
}

func (f *replayFlags) setTimeUnit(name string) error {
	units := map[string]time.Duration{"s": time.Second, "ms": time.Millisecond, "us": time.Microsecond, "µs": time.Microsecond, "ns": time.Nanosecond}
	if f.columns.TimeUnit = units[strings.ToLower(name)]; f.columns.TimeUnit == 0 {
		return errors.New("want s, ms, us or ns")
	}
	return nil
}

func (f *replayFlags) check(files []string) error {
	switch {
	case len(f.config.Limits) == 0:
		return errors.New("no limit: add one, such as -limit 100/m")
	case len(files) == 0:
		return errors.New("no file to replay")
	case len(files) > 1:
		return fmt.Errorf("want one file, got %q; a limit with spaces needs quotes", files)
	case f.config.Reorder < 0:
		return errors.New("-reorder is negative")
	case f.columns.TimeUnit != 0 && f.columns.TimeLayout != "":
		return errors.New("-time-unit is for numbers and -time-layout for dates: give only one")
	}
	return nil
}

// parseAnywhere returns the arguments that are not flags. Package flag alone
// would stop at the first of them.
func parseAnywhere(set *flag.FlagSet, args []string) (files []string, err error) {
	for {
		if err := set.Parse(args); err != nil {
			return nil, err
		}
		rest := set.Args()
		if used := len(args) - len(rest); len(rest) == 0 || used > 0 && args[used-1] == "--" {
			return append(files, rest...), nil
		}
		files, args = append(files, rest[0]), rest[1:]
	}
}
