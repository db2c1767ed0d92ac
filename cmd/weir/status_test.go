package main

import (
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestProgressShowsOnlyInALongRunOnATerminal(t *testing.T) {
	for terminal, want := range map[bool]string{
		true:  "\rweir: 20 rows, 25%\r                  \rweir: careful\n",
		false: "weir: careful\n",
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			s := newStatusLine(&out)
			require.False(t, s.terminal)
			s.terminal = terminal
			in, err := os.Open(file(t, "12345678"))
			require.NoError(t, err)
			_, err = io.CopyN(io.Discard, s.watch(in), 2)
			require.NoError(t, err)
			require.NoError(t, in.Close())

			s.progress(10)
			time.Sleep(quietFor)
			s.progress(20)
			s.progress(30)
			s.warn("careful")
			s.clear()
			require.Equal(t, want, out.String())
		})
	}
}
