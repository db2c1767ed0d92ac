package pace

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var errLimited = errors.New("limited")

func newGate(maxWait time.Duration) *Gate {
	return New(Config{MaxWait: maxWait, FirstAlone: true, ErrLimited: errLimited})
}

func begin(t *testing.T, g *Gate, key string) *Call {
	c, err := g.Wait(t.Context(), key)
	require.NoError(t, err)
	return c
}

func TestMemoryIsBoundedAndHoldsOutliveOtherKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(0)
		begin(t, g, "held").Done(Advice{Hold: time.Minute})
		for i := range 2 * maxIdle {
			begin(t, g, strconv.Itoa(i)).Done(Advice{Served: true})
		}
		assert.Contains(t, g.lanes, "held")
		for i := range 2 * maxIdle {
			begin(t, g, "h"+strconv.Itoa(i)).Done(Advice{Hold: time.Minute})
		}
		assert.Len(t, g.lanes, 2*maxIdle)
	})
}

func TestASlowFirstCallDelaysOthersOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, start := newGate(0), time.Now()
		for range 10 {
			begin(t, g, "k")
		}
		assert.Equal(t, patience, time.Since(start))
	})
}

func TestAHoldFailsThoseInLineAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, start := newGate(0), time.Now()
		first := begin(t, g, "k")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		go func() { _, _ = g.Wait(t.Context(), "k") }()
		synctest.Wait()
		go func() { synctest.Wait(); first.Done(Advice{Hold: 2 * time.Minute}) }()
		_, err := g.Wait(ctx, "k")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Zero(t, time.Since(start))
	})
}

func TestRepeatedHoldsCannotPassMaxWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, start := newGate(time.Minute), time.Now()
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() {
				if c, err := g.Wait(t.Context(), "k"); err == nil {
					c.Done(Advice{Hold: 25 * time.Second})
				} else {
					assert.ErrorIs(t, err, errLimited)
				}
			})
		}
		wg.Wait()
		assert.Equal(t, 50*time.Second, time.Since(start))
	})
}
