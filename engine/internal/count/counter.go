// Package count counts events from many goroutines, without making them wait.
package count

import (
	"sync/atomic"

	"github.com/weir/weir/internal/view"
)

const stripeBits = 5

// Counter spreads its goroutines over cache lines, and takes memory only once it is used.
type Counter struct {
	stripes atomic.Pointer[[1 << stripeBits]stripe]
}

type stripe struct {
	atomic.Int64
	_ [56]byte
}

// Inc adds 1.
func (c *Counter) Inc() {
	if c.stripes.Load() == nil {
		c.stripes.CompareAndSwap(nil, new([1 << stripeBits]stripe))
	}
	c.stripes.Load()[view.Stack()*0x9e3779b97f4a7c15>>(64-stripeBits)].Add(1)
}

// Value returns the count.
func (c *Counter) Value() (sum int64) {
	if stripes := c.stripes.Load(); stripes != nil {
		for i := range stripes {
			sum += stripes[i].Load()
		}
	}
	return sum
}
