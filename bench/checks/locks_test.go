package checks_test

import (
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

const (
	module     = "github.com/weir/weir"
	goroutines = 8
	rounds     = 200
)

// yieldingClock stands still, and lets other goroutines run whenever it is read.
// A lock that is held over a reading is thus contended even on one core.
type yieldingClock struct{}

func (yieldingClock) Now() time.Time {
	runtime.Gosched()
	return time.Unix(1_700_000_000, 0)
}

// releasedByWeir reports whether a stack is that of weir releasing a lock of
// package sync. The profile also lists the runtime's own locks.
func releasedByWeir(stack []uintptr) bool {
	frames, inSync := runtime.CallersFrames(stack), false
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		name := frame.Function
		inSync = inSync || strings.HasPrefix(name, "sync.")
		if inSync && strings.HasPrefix(name, module) && !strings.HasPrefix(name, module+"/bench/") {
			return true
		}
	}
	return false
}

// contentions returns how many waits for weir's locks the process has recorded.
func contentions() (count int64) {
	var records []runtime.BlockProfileRecord
	n, complete := runtime.MutexProfile(nil)
	for !complete {
		records = make([]runtime.BlockProfileRecord, n+16)
		n, complete = runtime.MutexProfile(records)
	}
	for _, record := range records[:n] {
		if releasedByWeir(record.Stack()) {
			count += record.Count
		}
	}
	return count
}

// hammer has goroutines decide on the same few keys, and returns the number of
// waits for weir's locks. With reset, they also remove the keys.
func hammer(t *testing.T, limit weir.Limit, reset bool, opts ...weir.Option) int64 {
	l, err := weir.New[string](limit, opts...)
	require.NoError(t, err)
	keys := []string{textKey(1, 16), textKey(2, 36)}
	var callers [goroutines]func()
	for i := range callers {
		callers[i] = caller(l, keys)
	}
	require.Equal(t, len(keys), l.Len())

	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	defer runtime.SetMutexProfileFraction(runtime.SetMutexProfileFraction(1))
	before := contentions()
	var running sync.WaitGroup
	for _, call := range callers {
		running.Go(func() {
			for range rounds {
				if reset {
					l.Reset(keys[0])
				}
				call()
			}
		})
	}
	running.Wait()
	return contentions() - before
}

func TestPresentKeysContendForNoLock(t *testing.T) {
	for _, limit := range append(lockFree(1), lockFree(1_000_000)...) { // denials, then grants
		t.Run(limit.String(), func(t *testing.T) {
			assert.Zero(t, hammer(t, limit, false), "real clock")
			assert.Zero(t, hammer(t, limit, false, weir.WithClock(yieldingClock{})), "yielding clock")
		})
	}
}

// The control: the same check does see the lock that adding a key takes.
func TestAddingKeysContendsForALock(t *testing.T) {
	waits := hammer(t, weir.TokenBucket(1, time.Hour, 1000), true, weir.WithClock(yieldingClock{}))
	t.Logf("%d waits", waits)
	assert.Positive(t, waits)
}
