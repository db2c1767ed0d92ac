package atomicbucket_test

import (
	"fmt"
	"time"

	"github.com/weir/weir/atomicbucket"
)

// A bucket's whole state is one word, which bounds how long its burst may take to drain.
func ExampleToken() {
	_, err := atomicbucket.Token(1, 365*24*time.Hour, 400)
	fmt.Println(err)
	// Output: burst 400 takes too long to drain: the largest at this rate is 14
}
