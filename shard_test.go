package weir

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/state"
)

func TestPeekIsNotShutOutByItsOwnKey(t *testing.T) {
	l, err := New[string](FixedWindow(5, time.Hour), WithMaxKeys(1))
	require.NoError(t, err)
	s := &l.shards
	require.True(t, l.Allow("a"))
	out, _ := s.absent(s.table.Key("a"), s.inForce[0].Load(), state.Op{Cost: 1, Mode: state.Peek})
	require.Equal(t, state.Retry, out.Status, "the key came after the lookup had missed it")
}

func TestLogsStopGrowingAtTheBoundOnMemory(t *testing.T) {
	l, err := New[string](SlidingLog(100_000, time.Hour))
	require.NoError(t, err)
	*boundOnBytes(l) = 1 << 20
	for i := range 10 {
		require.True(t, l.Allow(fmt.Sprint(i)))
	}
	for i := range 2 {
		require.True(t, l.AllowN(fmt.Sprint(i), 90_000))
	}
	require.ErrorIs(t, l.Take("2", 90_000).Err(), ErrTableFull)
	l.Reset("0")
	require.True(t, l.AllowN("2", 90_000))
}

func boundOnBytes(l *Limiter[string]) *int64 {
	return (*int64)(reflect.ValueOf(&l.shards.bound).Elem().FieldByName("maxBytes").Addr().UnsafePointer())
}
