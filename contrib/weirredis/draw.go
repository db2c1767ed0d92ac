package weirredis

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/engine"
)

func checkDraw(call *engine.Call) error {
	if len(call.Checks) != 1 || call.Lot < 1 || call.Checks[0].Cost < 0 || call.Hold <= 0 || call.Hold >= never*time.Microsecond {
		return errors.New("a draw needs one check, a cost of 0 or more, a positive lot, and a positive hold under 40 years")
	}
	if a := call.Checks[0].Algorithm; !slices.Contains([]string{"token-bucket", "fixed-window", "calendar", "sliding-window"}, a) {
		return fmt.Errorf("the algorithm %q cannot be drawn from", a)
	}
	return nil
}

// lateness is how far the engine's time is past the microsecond that the script is given.
func lateness(call *engine.Call) time.Duration {
	return time.Duration(call.Now.Nanosecond()) % time.Microsecond
}

// appendDraw rounds the hold up, so that a bucket's padding covers all of Lasts.
func appendDraw(b []byte, call *engine.Call) []byte {
	return appendNumbers(b, min(call.Lot, most), (call.Hold + lateness(call) + time.Microsecond - 1).Microseconds())
}

func readDraw(call *engine.Call, reply string) error {
	if len(reply) != drawReplySize {
		return fmt.Errorf("the reply to a draw has %d bytes", len(reply))
	}
	c, rest := &call.Checks[0], reply[answerSize:]
	readAnswer(reply[:answerSize], c)
	lasts := time.Duration(min(numberAt(rest, 1), never))*time.Microsecond - lateness(call)
	call.Drawn, call.Lasts = int64(numberAt(rest, 0)), min(max(lasts, 0), call.Hold)
	c.Allowed = call.Drawn > 0
	return nil
}
