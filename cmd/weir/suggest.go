package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/cmd/weir/internal/suggest"
)

const suggestUsage = `Usage: weir suggest [flags] FILE...

Prints, for each algorithm, the tightest limit that would have left a share of clients
with no request denied or delayed. It reads files as "weir replay" does.

  weir suggest access.log
  weir suggest -share 99.9 -period 10s -key user -cost tokens requests.csv

Tightest is the lowest rate that does it, and then a bucket's smallest burst or capacity
at that rate. A token bucket's burst is at most one period's worth.

Flags:
`

type suggestFlags struct {
	replayFlags
	share  suggest.Share
	period time.Duration
	given  []string // the flags that say how to read, for the replay that confirms
}

func suggestCommand(args []string, stdin io.Reader, stdout io.Writer, status *statusLine) (err error) {
	f := suggestFlags{share: 99 * suggest.Percent, period: time.Minute}
	set := f.flagSet()
	f.files, err = parseAnywhere(set, args)
	if errors.Is(err, flag.ErrHelp) {
		_, _ = io.WriteString(stdout, suggestUsage)
		set.SetOutput(stdout)
		set.PrintDefaults()
		return nil
	}
	if err == nil {
		err = f.checkInput()
	}
	if err != nil {
		return usageError{fmt.Errorf(`%w (see "weir suggest -h")`, err)}
	}

	var traffic suggest.Traffic
	f.config.Record, f.config.MaxRequests = traffic.Add, suggest.MaxRequests
	read, err := f.replay(stdin, status)
	if err != nil {
		return err
	}
	if f.period < time.Second && traffic.WholeSeconds() {
		status.warn(fmt.Sprintf("the times are whole seconds, too coarse for a period of %v: the limits are looser than they need be", f.period))
	}
	result := traffic.Suggest(read, f.share, f.period)
	result.Command = f.replayToConfirm(result)
	if f.json {
		return result.JSON(stdout)
	}
	return result.Text(stdout)
}

// flagSet has all of replay's flags but those for limits, policies and output.
func (f *suggestFlags) flagSet() *flag.FlagSet {
	set := flag.NewFlagSet("suggest", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	f.replayFlags.flagSet().VisitAll(func(shared *flag.Flag) {
		switch shared.Name {
		case "limit", "policy", "tenant", "subject", "route", "method", "label", "named-cost", "html":
		case "json":
			set.Var(shared.Value, shared.Name, shared.Usage)
		default:
			set.Func(shared.Name, shared.Usage, func(value string) error {
				f.given = append(f.given, "-"+shared.Name, value)
				return shared.Value.Set(value)
			})
			set.Lookup(shared.Name).DefValue = shared.DefValue
		}
	})
	set.Func("share", "the `percentage` of clients to leave untouched (default 99)", func(text string) (err error) {
		f.share, err = suggest.ParseShare(text)
		return err
	})
	set.Func("period", "the limits' `period`, such as s, 10s, h or d (default m)", f.setPeriod)
	return set
}

// setPeriod takes what follows the slash in a limit.
func (f *suggestFlags) setPeriod(text string) error {
	limit, err := weir.ParseLimit("fixed-window 1/" + text)
	if err != nil {
		return errors.New("want a period from 1µs to 3660d, such as s, 10s, h or d")
	}
	f.period = limit.Period()
	return nil
}

// replayToConfirm returns the replay of every limit in r, or nothing if it has none.
func (f *suggestFlags) replayToConfirm(r *suggest.Result) string {
	var limits []string
	for _, s := range r.Suggestions {
		if s.Limit != "" {
			limits = append(limits, "-limit", s.Limit)
		}
	}
	if limits == nil {
		return ""
	}
	words := slices.Concat([]string{"weir", "replay"}, f.given, limits)
	if slices.ContainsFunc(f.files, func(name string) bool { return name != "-" && strings.HasPrefix(name, "-") }) {
		words = append(words, "--")
	}
	return shellLine(append(words, f.files...))
}
