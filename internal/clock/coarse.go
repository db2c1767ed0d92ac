package clock

import (
	"sync"
	"sync/atomic"
	"time"
)

// stopped in Coarse.cached sends readers to the system's clock.
const stopped = -1

// Coarse is the system's clock, cached by a goroutine.
type Coarse struct {
	cached atomic.Int64 // nanoseconds since start
	start  time.Time
	owner  Clock
	once   sync.Once
	stop   chan struct{}
	done   chan struct{}
}

// Start starts refreshing c, which owner embeds, at the given positive interval.
func Start(c *Coarse, owner Clock, every time.Duration) {
	c.owner = owner
	c.start = time.Now()
	c.stop = make(chan struct{})
	c.done = make(chan struct{})
	go func() {
		defer close(c.done)
		ticker := time.NewTicker(every)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				c.cached.Store(int64(time.Since(c.start)))
			case <-c.stop:
				c.cached.Store(stopped)
				return
			}
		}
	}()
}

// Stop ends the goroutine and waits for it.
func (c *Coarse) Stop() {
	if c.stop == nil {
		return
	}
	c.once.Do(func() { close(c.stop) })
	<-c.done
}

// Now returns the cached time.
func (c *Coarse) Now() time.Time { return c.start.Add(time.Duration(c.elapsed())) }

// self is promoted to the types that embed a Coarse.
func (c *Coarse) self() *Coarse { return c }

func (c *Coarse) elapsed() int64 {
	if ns := c.cached.Load(); ns != stopped {
		return ns
	}
	return int64(time.Since(c.start))
}
