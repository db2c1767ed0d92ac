//go:build gc && !purego

package clock

import (
	"os"
	"sync"
)

// ticks reads the processor's time stamp counter. The read is not ordered with loads.
func ticks() uint64

// kernelTrustsTicks reports whether the kernel keeps time by the counter. It does so only after
// it has checked that the counter is steady, and the same on all cores.
var kernelTrustsTicks = sync.OnceValue(func() bool {
	name, err := os.ReadFile("/sys/devices/system/clocksource/clocksource0/current_clocksource")
	return err == nil && string(name) == "tsc\n"
})
