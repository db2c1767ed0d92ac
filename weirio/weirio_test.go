package weirio_test

import (
	"bytes"
	"context"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/weirio"
)

func limiter(t *testing.T, text string) *weir.Limiter[int] {
	limit, err := weir.ParseLimit(text)
	require.NoError(t, err)
	l, err := weir.New[int](limit)
	require.NoError(t, err)
	return l
}

// bothWays runs f with a function that moves text through a reader, and then through a writer.
func bothWays(t *testing.T, f func(*testing.T, mover)) {
	for name, move := range map[string]mover{
		"read": func(ctx context.Context, l *weir.Limiter[int], text string) (string, error) {
			p := make([]byte, len(text))
			n, err := io.ReadFull(weirio.NewReader(ctx, strings.NewReader(text), l, 0), p)
			return string(p[:n]), err
		},
		"write": func(ctx context.Context, l *weir.Limiter[int], text string) (string, error) {
			var b bytes.Buffer
			n, err := weirio.NewWriter(ctx, &b, l, 0).Write([]byte(text))
			assert.Equal(t, b.Len(), n)
			return b.String(), err
		},
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { f(t, move) }) })
	}
}

type mover func(context.Context, *weir.Limiter[int], string) (string, error)

var kilobyte = strings.Repeat("0123456789", 100)

func TestLargeCallsShareTheRate(t *testing.T) {
	bothWays(t, func(t *testing.T, move mover) {
		for _, limit := range []string{"100/s", "100/s burst=7", "leaky-bucket 100/s capacity=30", "fixed-window 100/s", "sliding-window 100/s slots=50", "sliding-log 100/s"} {
			l, start := limiter(t, limit), time.Now()
			var wg sync.WaitGroup
			for range 3 {
				wg.Go(func() {
					got, err := move(t.Context(), l, kilobyte)
					assert.NoError(t, err, limit)
					assert.Equal(t, kilobyte, got, limit)
				})
			}
			wg.Wait()
			assert.InDelta(t, 29.5, time.Since(start).Seconds(), 1.5, limit)
		}
	})
}

func TestCallsFollowSetLimit(t *testing.T) {
	bothWays(t, func(t *testing.T, move mover) {
		for _, algorithm := range []string{"token-bucket", "leaky-bucket", "fixed-window", "sliding-log"} {
			l, slower, start := limiter(t, algorithm+" 100/s"), limiter(t, algorithm+" 10/s").Limit(), time.Now()
			time.AfterFunc(2500*time.Millisecond, func() { assert.NoError(t, l.SetLimit(slower)) })
			got, err := move(t.Context(), l, kilobyte)
			require.NoError(t, err, algorithm)
			assert.Equal(t, kilobyte, got)
			assert.InDelta(t, 72, time.Since(start).Seconds(), 12, algorithm)
		}
	})
}

func TestCallsEndWithTheContext(t *testing.T) {
	bothWays(t, func(t *testing.T, move mover) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		l, start := limiter(t, "100/h"), time.Now()
		got, err := move(ctx, l, kilobyte)
		assert.ErrorIs(t, err, context.Canceled)
		assert.InDelta(t, (time.Duration(len(got)) * 36 * time.Second).Seconds(), l.Peek(0, 0).ResetAfter.Seconds(), 2, "what moved is charged")

		ctx, cancel = context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		got, err = move(ctx, l, kilobyte)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Empty(t, got)
		assert.Equal(t, time.Second, time.Since(start))

		got, err = move(t.Context(), limiter(t, "fixed-window 0/s"), kilobyte)
		assert.Error(t, err)
		assert.Empty(t, got)
	})
}

type takesThree struct{}

func (takesThree) Write(p []byte) (int, error) { return min(len(p), 3), nil }

func TestOnlyWhatMovedIsCharged(t *testing.T) {
	for _, limit := range []string{"100/h", "fixed-window 100/h", "sliding-window 100/h", "sliding-log 100/h"} {
		synctest.Test(t, func(t *testing.T) {
			l := limiter(t, limit)
			r := weirio.NewReader(t.Context(), iotest.DataErrReader(strings.NewReader("hello")), l, 0)
			w := weirio.NewWriter(t.Context(), takesThree{}, l, 0)
			n, err := w.Write(nil)
			assert.Equal(t, []any{0, nil}, []any{n, err})
			n, err = r.Read(nil)
			assert.Equal(t, []any{0, nil}, []any{n, err})
			n, err = r.Read(make([]byte, 1000))
			assert.Equal(t, []any{5, io.EOF}, []any{n, err})
			n, err = w.Write([]byte(kilobyte))
			assert.Equal(t, []any{3, io.ErrShortWrite}, []any{n, err})
			assert.EqualValues(t, 92, l.Peek(0, 0).Remaining, limit)
		})
	}
}
