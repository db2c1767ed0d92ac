package replay_test

import (
	"io"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/cmd/weir/internal/input"
	"github.com/weir/weir/cmd/weir/internal/replay"
)

const logRate, logClients = 1000, 50_000

// accessLog is a combined log, written as it is read: logRate lines a second from
// logClients addresses, with one in ten up to 30 s late.
type accessLog struct {
	lines, written int
	random         *rand.Rand
	stamps         [32]string // of the latest seconds
	line, rest     []byte
}

func (l *accessLog) Read(p []byte) (n int, err error) {
	for n < len(p) {
		if len(l.rest) == 0 {
			if l.written == l.lines {
				return n, io.EOF
			}
			l.writeLine()
		}
		copied := copy(p[n:], l.rest)
		n, l.rest = n+copied, l.rest[copied:]
	}
	return n, nil
}

func (l *accessLog) writeLine() {
	second := l.written / logRate
	if l.written%logRate == 0 {
		l.stamps[second%len(l.stamps)] = time.Unix(1_800_000_000+int64(second), 0).UTC().Format("02/Jan/2006:15:04:05 -0700")
	}
	if l.written++; l.random.IntN(10) == 0 {
		second = max(second-l.random.IntN(31), 0)
	}
	client := l.random.IntN(logClients)
	if l.random.IntN(5) == 0 {
		client %= 100 // the heavy users
	}
	line := netip.AddrFrom4([4]byte{198, 18, byte(client >> 8), byte(client)}).AppendTo(l.line[:0])
	line = append(append(line, " - - ["...), l.stamps[second%len(l.stamps)]...)
	line = append(line, `] "GET /catalog/items/4821?page=2 HTTP/1.1" 200 5316 "https://shop.example/" "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"`+"\n"...)
	l.line, l.rest = line, line
}

// replayLog returns how long a log took, writing it included, and its peak of live heap.
func replayLog(b *testing.B, lines int) (took time.Duration, peak uint64) {
	live := func() uint64 {
		// What the judging goroutine allocates during a collection survives it, so repeat until that has rested.
		for {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			runtime.GC()
			if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc < 16<<10 {
				return after.HeapAlloc
			}
		}
	}
	empty, start := live(), time.Now()
	src, err := input.Open(&accessLog{lines: lines, random: rand.New(rand.NewPCG(1, 2))}, "access.log", "", input.Options{})
	require.NoError(b, err)
	res, err := replay.Run([]input.Source{src}, replay.Config{
		Limits: []weir.Limit{weir.TokenBucket(60, time.Minute, 20)}, Reorder: 5 * time.Minute, Warn: func(s string) { b.Error(s) },
		Progress: func(rows int64) {
			if rows%(1<<17) == 0 {
				peak = max(peak, live()-empty)
			}
		},
	})
	require.NoError(b, err)
	require.EqualValues(b, lines, res.Requests)
	require.Positive(b, res.Limits[0].Denied)
	return time.Since(start), peak
}

// BenchmarkReplay fails if ten times the lines need more memory. The limiter's table
// changes size by a little as keys fall idle, which is all that the 1% allows for.
func BenchmarkReplay(b *testing.B) {
	lines := 10_000_000
	if testing.Short() {
		lines = 2_000_000
	}
	for b.Loop() {
		_, small := replayLog(b, 1_000_000)
		took, large := replayLog(b, lines)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(lines)/took.Seconds(), "lines/s")
		b.ReportMetric(float64(small)/1e6, "MB-at-1M")
		b.ReportMetric(float64(large)/1e6, "MB")
		require.LessOrEqual(b, large, small+small/100)
	}
}
