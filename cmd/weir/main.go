// Weir shows what a rate limit would have done to recorded traffic, suggests
// limits that fit it, and checks policy files.
//
// Usage:
//
//	weir replay [flags] FILE...
//	weir suggest [flags] FILE...
//	weir check POLICY
//	weir version
//
// Run "weir COMMAND -h" for the flags.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	_ "time/tzdata" // A policy's zones must load on a machine with no zone files.

	"github.com/weir/weir/cmd/weir/internal/safe"
	"github.com/weir/weir/internal/version"
)

const usage = `Usage: weir COMMAND

  replay   show what limits would have done to recorded traffic
  suggest  find the tightest limits that would have left most clients untouched
  check    validate a policy file and print its plans
  version  print the version

Run "weir COMMAND -h" for its flags.
`

// usageError is a mistake in the command line, not in the input.
type usageError struct{ error }

func main() { os.Exit(run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }

// run returns the exit status: 1 for bad input, 2 for a bad command line.
func run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	if len(args) == 0 {
		_, _ = io.WriteString(stderr, usage)
		return 2
	}
	status := newStatusLine(stderr)
	var err error
	switch args[0] {
	case "replay":
		err = replayCommand(args[1:], stdin, stdout, status)
	case "suggest":
		err = suggestCommand(args[1:], stdin, stdout, status)
	case "check":
		err = checkCommand(args[1:], stdout)
	case "version", "-version", "--version":
		_, err = fmt.Fprintln(stdout, "weir", version.String())
	case "help", "-h", "-help", "--help":
		_, err = io.WriteString(stdout, usage)
	default:
		err = usageError{fmt.Errorf("unknown command %q: want replay, suggest or check", args[0])}
	}
	if err == nil {
		return 0
	}
	// Errors from packages os and flag repeat their arguments unescaped.
	status.warn(safe.Message(err.Error()))
	if errors.As(err, new(usageError)) {
		return 2
	}
	return 1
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
