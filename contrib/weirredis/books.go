package weirredis

import "time"

// The values of lua/total.lua and lua/keep.lua, which a list reads without a script. After its
// fixed size, each has the whole name of a key that has a hashed part.
const (
	stampSize  = 4
	totalSize  = 3*numberSize + stampSize
	periodSize = 5 * numberSize
	booksSize  = 2*periodSize + 2*stampSize
)

// readTotal reads a value of at least totalSize.
func readTotal(packed string) (used, credit, n int64) {
	return int64(numberAt(packed, 0)), int64(numberAt(packed, 1)), int64(numberAt(packed, 2))
}

// period is one of the two in a key's books. One with nothing used stands for none.
type period struct {
	used, quota           int64
	start, end, keptUntil time.Time
}

func timeAt(packed string, i int) time.Time { return time.UnixMicro(int64(numberAt(packed, i))).UTC() }

func readPeriod(packed string) period {
	return period{
		used: int64(numberAt(packed, 0)), quota: int64(numberAt(packed, 1)),
		start: timeAt(packed, 2), end: timeAt(packed, 3), keptUntil: timeAt(packed, 4),
	}
}

// readBooks returns the periods as they stand at now, as readBooks in keep.lua does. packed may be empty.
func readBooks(packed string, now time.Time) (open, closed period) {
	if packed == "" {
		return open, closed
	}
	open, closed = readPeriod(packed), readPeriod(packed[periodSize:])
	if open.used > 0 && !now.Before(open.end) {
		if open.end.Equal(closed.end) {
			open.used = min(open.used+closed.used, most)
		}
		open, closed = period{}, open
	}
	if !now.Before(closed.keptUntil) {
		closed = period{}
	}
	return open, closed
}
