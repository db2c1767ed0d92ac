package ring_test

import (
	"fmt"
	"time"

	"github.com/weir/weir/ring"
)

// A log keeps a time for each unit, and so suits only small limits. A sliding window
// takes far larger ones.
func Example() {
	_, err := ring.Log(1_000_000, time.Minute)
	fmt.Println(err)
	_, err = ring.Sliding(1_000_000, time.Minute, 10, time.Now(), 0)
	fmt.Println(err)
	// Output:
	// n is too large: the largest for this algorithm and period is 100000
	// <nil>
}
