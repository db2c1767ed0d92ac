package queue_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine/internal/queue"
)

func on(keys ...queue.Key) (places []queue.Place) {
	for _, k := range keys {
		places = append(places, queue.Place{Key: k, Cost: 1, Blocks: queue.Everyone})
	}
	return places
}

func woken(waiters ...*queue.Waiter) (which []bool) {
	for _, w := range waiters {
		select {
		case <-w.Woken:
			which = append(which, true)
		default:
			which = append(which, false)
		}
	}
	return which
}

func blocked(w *queue.Waiter, needs ...queue.Place) bool {
	_, behind := w.Behind(needs)
	return behind
}

func TestOnlyTheFirstIsWoken(t *testing.T) {
	var qs queue.Queues
	a, b, c := qs.Arrive("a"), qs.Arrive("b"), qs.Arrive("c")
	assert.True(t, a.Stand(on(1)))
	assert.False(t, a.Stand(on(1)))
	require.True(t, blocked(c, on(1)...))
	require.True(t, blocked(b, on(1)...))
	qs.Wake(1)
	assert.Equal(t, []bool{true, false, false}, woken(a, b, c))
	a.Leave()
	assert.Equal(t, []bool{true, false}, woken(b, c))
	b.Leave()
	c.Leave()
	assert.False(t, qs.Any())
	assert.False(t, qs.Has(1))
}

func TestSmallerCostsMayPass(t *testing.T) {
	var qs queue.Queues
	qs.Arrive("").Stand([]queue.Place{{Key: 1, Cost: 5, Blocks: 5}})
	assert.True(t, blocked(qs.Arrive(""), queue.Place{Key: 1, Cost: 5, Blocks: 5}))
	assert.False(t, blocked(qs.Arrive(""), queue.Place{Key: 1, Cost: 4, Blocks: 4}))
}

func TestSleepersFollowTheFirstToAnotherKey(t *testing.T) {
	var qs queue.Queues
	a, both, one := qs.Arrive(""), qs.Arrive(""), qs.Arrive("")
	a.Stand(on(1))
	require.True(t, blocked(both, on(1, 2)...))
	require.True(t, blocked(one, on(1)...))
	a.Stand(on(2))
	assert.Equal(t, []bool{false, true}, woken(both, one))
	a.Leave()
	assert.Equal(t, []bool{true}, woken(both))
}

func TestAChangeIsPassedOnInOrder(t *testing.T) {
	var qs queue.Queues
	a, other, b, c := qs.Arrive("t"), qs.Arrive("other"), qs.Arrive("t"), qs.Arrive("t")
	qs.Changed(func(tenant string) bool { return tenant == "t" })
	assert.Equal(t, []bool{true, false, false, false}, woken(a, other, b, c))
	a.Tried()
	assert.Equal(t, []bool{false, true, false}, woken(other, b, c))
	b.Leave()
	assert.Equal(t, []bool{false, true}, woken(other, c))
}
