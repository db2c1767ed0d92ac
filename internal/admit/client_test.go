package admit

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/pace"
)

func begin(t *testing.T, g *pace.Gate, key string) *pace.Call {
	c, err := g.Wait(t.Context(), key)
	require.NoError(t, err)
	return c
}

func TestTheLimiterHoldsAfterAHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, err := weir.New[string](weir.TokenBucket(1, time.Second, 1))
		require.NoError(t, err)
		g, start := NewGate(l, 0, false), time.Now()
		begin(t, g, "k").Done(pace.Advice{Hold: time.Minute})
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() { begin(t, g, "k").Done(pace.Advice{Served: true}) })
		}
		time.Sleep(time.Minute + time.Second/2)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		_, err = g.Wait(ctx, "k")
		assert.ErrorIs(t, err, weir.ErrLimited, "nine are ahead")
		wg.Wait()
		assert.Equal(t, 69*time.Second, time.Since(start))
	})
}
