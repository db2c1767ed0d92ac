package engine

import (
	"sync/atomic"
	"time"
)

// throttle passes one report a minute, so that a fault on every request does not fill the log.
type throttle struct{ due atomic.Int64 }

func (t *throttle) pass(now int64) bool {
	due := t.due.Load()
	return now >= due && t.due.CompareAndSwap(due, now+int64(time.Minute))
}
