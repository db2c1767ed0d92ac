package verdict_test

import (
	"bytes"
	"encoding/csv"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/testing/testenv"
)

type request struct {
	at   time.Time
	key  string
	cost int64
}

func nasa(t *testing.T) []request {
	var requests []request
	for _, row := range readRows(t, "nasa_19950701.tsv", '\t') {
		requests = append(requests, request{time.Unix(number(t, row[2]), 0), row[0], 1})
	}
	return inOrder(t, requests, 9999)
}

func azure(t *testing.T) []request {
	var requests []request
	for _, row := range readRows(t, "azure_llm_code.csv", ',') {
		at, err := time.Parse(time.DateTime, row[0])
		require.NoError(t, err)
		requests = append(requests, request{at, "", number(t, row[1])})
	}
	return inOrder(t, requests, 8819)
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

// readRows returns the rows below a table's header.
func readRows(t *testing.T, name string, comma rune) [][]string {
	r := csv.NewReader(bytes.NewReader(readFile(t, name)))
	r.Comma, r.FieldsPerRecord, r.LazyQuotes = comma, -1, true
	rows, err := r.ReadAll()
	require.NoError(t, err)
	return rows[1:]
}

func number(t *testing.T, text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	require.NoError(t, err)
	return n
}

// inOrder sorts a whole trace by time, with ties in file order.
func inOrder(t *testing.T, requests []request, rows int) []request {
	require.Equal(t, rows, len(requests))
	slices.SortStableFunc(requests, func(a, b request) int { return a.at.Compare(b.at) })
	return requests
}
