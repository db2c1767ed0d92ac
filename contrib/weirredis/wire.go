package weirredis

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

// A script takes one argument and returns one string, both of little-endian doubles:
//
//	argument: op, time or -1, margin; for each key: kind, shadow and probe (a byte each), cost, n, 4 parameters, receipt
//	reply:    for each key: retry, room, reset, receipt
//	receipt:  3 numbers of the algorithm's own, and the n and first parameter that it had
//
// A paced limit that has no receipt sends its ahead, or -1, as the receipt's last number.
// A draw's argument ends with its lot and hold, and its reply with the units drawn and how long they last.
// A shared call has an argument and a reply for each request.
const (
	numberSize  = 8
	receiptSize = 5 * numberSize
	headerSize  = 3 * numberSize
	checkSize   = 3 + 6*numberSize + receiptSize
	answerSize  = 3*numberSize + receiptSize
)

// op is what a script does. The scripts rely on this order.
type op int64

const (
	peek op = iota
	look    // a take that charges nothing: unlike a peek, it brings a key its new rate
	take
	spend // a take that charges even without room
	charge
	refund
	undo // a refund that cannot add to the limit; it also frees in-flight slots
	renew
	credit
	reset
	draw
)

// A key outlives its usage by a margin, in milliseconds. Under WithClock it is wide,
// since expiry runs on the server's clock and usage on the engine's.
const (
	serverMargin = 1000
	engineMargin = 60_000
)

// never is the shortest wait that is reported as weir.Never: 40 years, in microseconds.
const never = 40 * 8766 * 3600 * 1e6

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(float64(n)))
	}
	return b
}

func appendHeader(b []byte, o op, now time.Time) ([]byte, error) {
	if now.IsZero() {
		return appendNumbers(b, int64(o), -1, serverMargin), nil
	}
	if now.Unix() < 0 || now.Year() >= 2200 {
		return nil, fmt.Errorf("the engine's clock must be in the years 1970 to 2199, got %v", now)
	}
	return appendNumbers(b, int64(o), now.UnixMicro(), engineMargin), nil
}

func appendCheck(b []byte, o op, c *engine.Check, l limit) []byte {
	var shadow, probe byte
	if c.Shadow {
		shadow = 1
	}
	if tallies(c) {
		shadow = 2
	}
	if c.Probe {
		probe = 1
	}
	b = appendNumbers(append(b, byte(l.kind), shadow, probe), min(max(c.Cost, -c.Cost), most), l.n)
	b = appendNumbers(b, l.params[:]...)
	switch {
	case o > spend && len(c.Receipt) == receiptSize:
		return append(b, c.Receipt...)
	case l.kind == inFlight:
		return appendNumbers(b, 0, rand.Int64N(most), rand.Int64N(most), l.n, l.params[0]) // names the lease
	case l.kind == paced && c.Ahead < 0:
		return appendNumbers(b, 0, 0, 0, l.n, -1)
	case l.kind == paced:
		return appendNumbers(b, 0, 0, 0, l.n, c.Ahead.Microseconds())
	}
	return appendNumbers(b, 0, 0, 0, l.n, l.params[0])
}

// tallies reports whether c is charged for every request that passes, room or not.
func tallies(c *engine.Check) bool { return c.Shadow && c.Algorithm == "calendar" && !c.Probe }

func numberAt(packed string, i int) float64 {
	return math.Float64frombits(binary.LittleEndian.Uint64([]byte(packed[i*numberSize:][:numberSize])))
}

func readAnswer(answer string, c *engine.Check) {
	wait := func(micros float64) time.Duration {
		if micros >= never {
			return weir.Never
		}
		return time.Duration(micros) * time.Microsecond
	}
	size, room := c.Burst, int64(min(max(numberAt(answer, 1), -1<<62), most))
	if c.N == 0 {
		size = 0
	}
	c.RetryAfter, c.Remaining, c.Used, c.ResetAfter = wait(numberAt(answer, 0)), max(room, 0), size-room, wait(numberAt(answer, 2))
	c.Allowed, c.Receipt = c.RetryAfter == 0, answer[answerSize-receiptSize:]
	c.Charged = tallies(c)
}
