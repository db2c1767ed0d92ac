// Guard fails when the working tree is slower than a commit. It builds the benchmarks
// of both and runs them in turns, so it needs no figures from another machine.
//
// Run it from the bench module. It exits with 1 if a benchmark has slowed past the
// margin, and with 2 on any other failure.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
)

const exitSlower, exitFailed = 1, 2

func main() {
	base := flag.String("base", "HEAD", "the `commit` to compare with")
	rounds := flag.Int("rounds", 7, "how many turns each build has at each benchmark")
	prove := flag.Bool("prove", false, "show that the working tree passes against itself, and a slowed copy fails")
	flag.Parse()

	err := errors.New("usage: guard [-base commit | -prove] [-rounds positive-number]")
	if flag.NArg() == 0 && *rounds > 0 {
		err = guard(*base, *rounds, *prove)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "guard:", err)
		if errors.Is(err, errSlower) {
			os.Exit(exitSlower)
		}
		os.Exit(exitFailed)
	}
}

func guard(commit string, rounds int, prove bool) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	dir, err := os.MkdirTemp("", "weir-guard")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	tree := program(filepath.Join(dir, "tree.exe"))
	if err := tree.build(ctx, "."); err != nil {
		return err
	}
	if prove {
		return demonstrate(ctx, dir, tree, rounds)
	}
	base, archive := program(filepath.Join(dir, "base.exe")), filepath.Join(dir, "base.tar")
	if _, err := output(ctx, "git", "-C", "..", "archive", "-o", archive, "--end-of-options", commit); err != nil {
		return err
	}
	if _, err := output(ctx, "tar", "-xf", archive, "-C", dir); err != nil {
		return err
	}
	if err := base.build(ctx, filepath.Join(dir, "bench")); err != nil {
		return err
	}
	return compare(ctx, base, tree, guarded(), rounds)
}
