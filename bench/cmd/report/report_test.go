package main

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const sample = `cpu: Test
BenchmarkKeyed/impl=weir/keys=1K/key=16B/dist=uniform/path=grant-2 9 40 ns/op
BenchmarkKeyed/impl=weir/keys=1K/key=16B/dist=uniform/path=grant-2 9 900 ns/op
BenchmarkKeyed/impl=weir/keys=1K/key=16B/dist=uniform/path=grant-2 9 50 ns/op
BenchmarkKeyed/impl=weir+purego/keys=1K/key=16B/dist=uniform/path=grant-2 9 80 ns/op
BenchmarkRefilled/impl=weir/keys=1K/key=16B/dist=uniform/path=grant-2 9 55 ns/op
BenchmarkKeyed/impl=httprate/keys=1K/key=16B/dist=uniform/path=grant-2 9 60 ns/op
BenchmarkKeyed/impl=ulule/keys=1K/key=16B/dist=uniform/path=grant-2 9 300 ns/op
BenchmarkKeyed/impl=throttled/keys=1K/key=16B/dist=uniform/path=grant-2 9 100 ns/op
BenchmarkParallel/impl=weir/keys=1M/key=16B/dist=uniform/path=grant 9 150 ns/op
BenchmarkParallel/impl=weir/keys=1M/key=16B/dist=uniform/path=grant-2 9 100 ns/op
`

func TestReport(t *testing.T) {
	r, err := parse(strings.NewReader(sample))
	require.NoError(t, err)
	text := r.markdown()
	require.Contains(t, text, "| Allow, 1,000 keys, against throttled | 2.00x | at least 4x | **no** | 1.25x |")
	require.Contains(t, text, "| Keys that refill, time over busy keys' | 1.10x | at most 1.15x | yes | - |")
	require.Contains(t, text, "| Two goroutines against one, Allow, 1M keys | 1.50x | at least 1.9x | **no** | - |")
	require.Contains(t, text, "| weir | 50.0 | 40 to 900 | 3 | 2.00x | - | - | - |")
	require.NotContains(t, text, "Two labels")

	svg, err := r.chart()
	require.NoError(t, err)
	var picture struct {
		Rects []struct{} `xml:"rect"`
	}
	require.NoError(t, xml.Unmarshal([]byte(svg), &picture))
	require.Len(t, picture.Rects, 1+4)
}

func TestBadInputIsRefused(t *testing.T) {
	for input, want := range map[string]string{
		"":                                  "no result",
		sample + "FAIL\n":                   "the run failed",
		"BenchmarkA/impl=b/c=d 1 ten ns/op": "invalid syntax",
	} {
		_, err := parse(strings.NewReader(input))
		require.ErrorContains(t, err, want)
	}
}
