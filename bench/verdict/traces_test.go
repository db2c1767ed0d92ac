package verdict_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/replay/input"
	"github.com/weir/weir/internal/testing/testenv"
)

type request struct {
	at   time.Time
	key  string
	cost int64
}

func nasa(t *testing.T) []request {
	return inOrder(t, readTable(t, "nasa_19950701.tsv", input.Options{Key: "host"}), 9999)
}

func azure(t *testing.T) []request {
	return inOrder(t, readTable(t, "azure_llm_code.csv", input.Options{Cost: "ContextTokens"}), 8819)
}

func apache(t *testing.T) []request {
	var requests []request
	addressAndTime := regexp.MustCompile(`(?m)^(\S+) \S+ \S+ \[(.+?)\]`)
	for _, m := range addressAndTime.FindAllSubmatch(readFile(t, "apache_combined.log"), -1) {
		at, err := time.Parse("02/Jan/2006:15:04:05 -0700", string(m[2]))
		require.NoError(t, err)
		requests = append(requests, request{at, string(m[1]), 1})
	}
	return inOrder(t, requests, 10_000)
}

func readFile(t *testing.T, name string) []byte {
	data, err := os.ReadFile(testenv.Data(t, "traces/"+name))
	require.NoError(t, err)
	return data
}

func readTable(t *testing.T, name string, opts input.Options) []request {
	source, err := input.Open(bytes.NewReader(readFile(t, name)), name, "", opts)
	require.NoError(t, err)
	var requests []request
	for {
		row, err := source.Next()
		if errors.Is(err, io.EOF) {
			return requests
		}
		require.NoError(t, err)
		requests = append(requests, request{time.Unix(0, row.Time), string(row.Key), row.Cost})
	}
}

// inOrder sorts a whole trace by time, with ties in file order.
func inOrder(t *testing.T, requests []request, rows int) []request {
	require.Equal(t, rows, len(requests))
	slices.SortStableFunc(requests, func(a, b request) int { return a.at.Compare(b.at) })
	return requests
}
