package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/cmd/weir/internal/input"
	"github.com/weir/weir/cmd/weir/internal/replay"
)

const replayUsage = `Usage: weir replay [flags] FILE...

Shows what limits, or a policy, would have done to the requests in access logs, CSV,
TSV or JSON Lines. Several files are merged, .gz is unpacked, and - is standard input.

  weir replay -limit 100/m -limit "sliding-window 100/m" -html report.html access.log
  weir replay -policy policy.yaml -tenant org -subject user requests.csv

Flags:
`

type replayFlags struct {
	files   []string
	config  replay.Config
	columns input.Options
	tenant  string
	format  input.Format
	json    bool
	html    string
}

// parseReplayFlags returns flag.ErrHelp if it has written the help.
func parseReplayFlags(args []string, stdout io.Writer) (f replayFlags, err error) {
	set := f.flagSet()
	f.files, err = parseAnywhere(set, args)
	if errors.Is(err, flag.ErrHelp) {
		_, _ = io.WriteString(stdout, replayUsage)
		set.SetOutput(stdout)
		set.PrintDefaults()
		return f, err
	}
	f.columns.Policy = f.config.PolicyName != ""
	if err == nil {
		err = cmp.Or(f.checkJudges(), f.checkInput(), f.checkReport())
	}
	if err != nil {
		return f, usageError{fmt.Errorf(`%w (see "weir replay -h")`, err)}
	}
	f.columns.Key = cmp.Or(f.columns.Key, f.tenant)
	return f, nil
}

func (f *replayFlags) flagSet() *flag.FlagSet {
	set := flag.NewFlagSet("replay", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.Func("limit", "a `limit`, such as 100/s or \"sliding-window 600/m\"; repeat it to compare several", f.addLimit)
	set.StringVar(&f.config.PolicyName, "policy", "", "a policy `file`, in place of -limit")
	set.StringVar(&f.columns.Key, "key", "", "the `column` to limit by; network is the key of weirhttp.ClientIP (default: an access log's ip, or else one key for all rows)")
	set.StringVar(&f.tenant, "tenant", "", "the `column` of a policy's tenants (default: as for -key)")
	set.StringVar(&f.columns.Subject, "subject", "", "the `column` of a policy's subjects (default: one for each tenant)")
	set.StringVar(&f.columns.Route, "route", "", "the `column` of a policy's routes (default: an access log's path)")
	set.StringVar(&f.columns.Method, "method", "", "the `column` of a policy's HTTP methods (default: an access log's method)")
	set.Func("label", "`NAME=COLUMN`: the column of a policy's label; repeat it for each", addNamed(&f.columns.Labels))
	set.Func("named-cost", "`NAME=COLUMN`: the column of a policy's named cost; repeat it for each", addNamed(&f.columns.Costs))
	set.StringVar(&f.columns.Time, "time", "", "the `column` of times (default: time or timestamp)")
	set.StringVar(&f.columns.Cost, "cost", "", "the `column` of costs (default: 1 a row)")
	set.Func("time-unit", "the `unit` of numeric times: s (default), ms, us or ns", f.setTimeUnit)
	set.StringVar(&f.columns.TimeLayout, "time-layout", "", "the Go `layout` of times, such as \"02/01/2006 15:04:05\"")
	set.Func("format", "the files' `format`: log, csv, tsv or jsonl (default: by the extension, or else log)", func(name string) (err error) {
		f.format, err = input.ParseFormat(name)
		return err
	})
	set.Func("log-format", "the `format` of the log's lines: nginx's log_format or Apache's LogFormat, alone or as the whole directive", func(text string) (err error) {
		f.columns.LogFormat, err = input.ParseLogFormat(text)
		return err
	})
	set.Func("trusted", "a proxy's address or `CIDR`, whose X-Forwarded-For gives the columns ip and network; repeat it for each", f.addTrusted)
	set.DurationVar(&f.config.Reorder, "reorder", 5*time.Minute, "how late a row may come and still be judged in time order")
	set.BoolVar(&f.json, "json", false, "write the result as JSON")
	set.StringVar(&f.html, "html", "", "also write a report with plots to this `file`")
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

func (f *replayFlags) addTrusted(list string) error {
	for text := range strings.SplitSeq(list, ",") {
		text = strings.TrimSpace(text)
		prefix, err := netip.ParsePrefix(text)
		if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
			prefix = netip.PrefixFrom(addr, addr.BitLen())
		} else if err != nil {
			return errors.New("want an address, or a network such as 10.0.0.0/8")
		}
		f.columns.Trusted = append(f.columns.Trusted, prefix)
	}
	return nil
}

func (f *replayFlags) setTimeUnit(name string) error {
	units := map[string]time.Duration{"s": time.Second, "ms": time.Millisecond, "us": time.Microsecond, "µs": time.Microsecond, "ns": time.Nanosecond}
	f.columns.TimeUnit = units[strings.ToLower(name)]
	if f.columns.TimeUnit == 0 {
		return errors.New("want s, ms, us or ns")
	}
	return nil
}

func (f *replayFlags) checkJudges() error {
	switch limits := len(f.config.Limits) > 0; {
	case !limits && !f.columns.Policy:
		return errors.New("no limit: add one, such as -limit 100/m, or give -policy")
	case limits && f.columns.Policy:
		return errors.New("give -limit or -policy, not both")
	case limits && f.tenant+f.columns.Subject+f.columns.Route != "":
		return errors.New("-tenant, -subject and -route are for -policy: a -limit takes -key")
	case limits && len(f.columns.Method)+len(f.columns.Labels)+len(f.columns.Costs) > 0:
		return errors.New("-method, -label and -named-cost are for -policy: a -limit takes -key and -cost")
	case !limits && f.columns.Key != "":
		return errors.New("-key is for -limit: a -policy takes -tenant and -subject")
	}
	return nil
}

func (f *replayFlags) checkInput() error {
	var seen []os.FileInfo
	for i, name := range f.files {
		info, _ := os.Stat(name) // opening it will report an error
		if slices.Contains(f.files[:i], name) || slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
			return fmt.Errorf("%q is given twice, which would double its traffic", name)
		}
		seen = append(seen, info)
	}
	switch {
	case len(f.files) == 0:
		return errors.New("no file to replay: name one, or - for standard input")
	case f.columns.LogFormat != nil && f.format != "" && f.format != input.Log:
		return fmt.Errorf("-log-format is for logs, and -format says %s: give only one", f.format)
	case f.config.Reorder < 0:
		return errors.New("-reorder is negative")
	case f.columns.TimeUnit != 0 && f.columns.TimeLayout != "":
		return errors.New("-time-unit is for numbers and -time-layout for dates: give only one")
	}
	return nil
}

// checkReport fails before a long replay, and keeps "-html *.log" from destroying a log.
func (f *replayFlags) checkReport() error {
	if f.html == "" {
		return nil
	}
	if _, err := os.Stat(filepath.Dir(f.html)); err != nil {
		return fmt.Errorf("-html: %w", err)
	}
	ext := strings.ToLower(filepath.Ext(f.html))
	if old, err := os.Stat(f.html); err == nil && old.Size() > 0 && ext != ".html" && ext != ".htm" {
		return fmt.Errorf("-html would overwrite %q: give a name that ends in .html", f.html)
	}
	return nil
}
