package events

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestHandlersRunOneAtATimeInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Queue
		var ran []int
		for round := range 2 { // the goroutine ends in between
			for i := range 3 {
				q.Send(func() {
					time.Sleep(time.Duration(3-i) * time.Second)
					ran = append(ran, 3*round+i)
				})
			}
			<-q.Pending()
			synctest.Wait()
			assert.Nil(t, q.Pending())
		}
		assert.Equal(t, []int{0, 1, 2, 3, 4, 5}, ran)
	})
}

func TestLaterEventsDoNotDelayPending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Queue
		start, later := time.Now(), make(chan struct{})
		q.Send(func() { time.Sleep(time.Second) })
		pending := q.Pending()
		q.Send(func() { <-later })
		<-pending
		assert.Equal(t, time.Second, time.Since(start))
		close(later)
	})
}

func TestAFullQueueCountsWhatItDrops(t *testing.T) {
	var dropped []int64
	q := Queue{Dropped: func(count int64) { dropped = append(dropped, count) }}
	ran, stuck := 0, make(chan struct{})
	q.Send(func() { <-stuck })
	for range maxWaiting + 4 {
		q.Send(func() { ran++ })
	}
	pending := q.Pending()
	close(stuck)
	<-pending
	assert.Equal(t, maxWaiting-1, ran)
	assert.Equal(t, []int64{5}, dropped)
}
