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
//	argument: op, time or -1, margin; for each check: kind, shadow, role, number of former keys, and whether
//	          its key must exist (a byte each), cost, n, 4 parameters, receipt
//	reply:    for each check: retry, room, reset, receipt, note (a byte)
//	receipt:  the key's stamp, 3 numbers of the algorithm's own, and the n and first parameter that it had
//
// A check that is no refund sends a random stamp, for a key that it may make. A late charge sends its time next.
// A settlement of a limit with keep then sends the time of its grant. A total's answer has its credit there.
// A calendar or paced limit that is no refund sends the version of the stored tenants after those.
// A paced limit sends its ahead, or -1, as the receipt's last number.
// A fair check differs: see fair.go. Flights and hours come after the checks: see schedule.go.
// A draw's argument ends with its lot and hold, and its reply with the units drawn and how long they last.
// A fence's argument ends with its seat (a byte). A shared call has an argument and a reply for each request.
const (
	numberSize  = 8
	receiptSize = 6 * numberSize
	headerSize  = 3 * numberSize
	checkSize   = 5 + 6*numberSize + receiptSize
	answerSize  = 3*numberSize + receiptSize + 1

	drawReplySize = answerSize + 2*numberSize
)

// The places of a receipt's time, and of the number after it.
const (
	receiptTime = iota + 1
	receiptX
)

// kindKeeps is added to the kind of a check that has Keep.
const kindKeeps = 8

// A check's role is one of these, or 0.
const (
	roleProbe = iota + 1
	roleWatched
)

// An answer's note is a sum of these.
const (
	notePaused = 1 << iota
	noteReturned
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
	fence // returns a script's record, and leaves an empty one if it has none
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

func appendCheck(b []byte, o op, c *engine.Check, l limit, formers int, noNewKeys bool) []byte {
	var shadow, role, mustExist byte
	if tallies(c) {
		shadow = 2
	} else if c.Shadow {
		shadow = 1
	}
	if c.Probe {
		role = roleProbe
	} else if c.Watched {
		role = roleWatched
	}
	// A global limit with no labels has one key, which tenants that have theirs need too.
	if noNewKeys && (c.Scope != engine.ScopeGlobal || len(c.Labels) > 0) {
		mustExist = 1
	}
	var spentAt int64
	if (o == spend || o == charge) && !c.At.IsZero() {
		spentAt = max(c.At.UnixMicro(), 1)
	}
	var grantedAt int64
	kind := byte(l.kind)
	if c.Keep {
		kind += kindKeeps
		if o == charge && len(c.Receipt) == receiptSize {
			grantedAt = int64(numberAt(c.Receipt, receiptTime))
		}
	}
	b = append(b, kind, shadow, role, byte(formers), mustExist)
	b = appendNumbers(b, min(max(c.Cost, -c.Cost), most), l.n)
	b = appendNumbers(b, l.params[:]...)

	switch {
	case o >= refund && len(c.Receipt) >= receiptSize:
		b = append(b, c.Receipt[:receiptSize]...)
	case l.kind == inFlight:
		b = appendNumbers(b, 0, 0, rand.Int64N(most), rand.Int64N(most), l.n, l.params[0]) // names the lease
	default:
		b = appendNumbers(b, 1+rand.Int64N(math.MaxUint32), spentAt, grantedAt, c.TenantsVersion, l.n, l.params[0])
	}
	if l.kind == paced {
		ahead := c.Ahead.Microseconds()
		if c.Ahead < 0 {
			ahead = -1
		}
		b = appendNumbers(b[:len(b)-numberSize], ahead)
	}
	return b
}

// tallies reports whether c is charged for every request that passes, room or not.
func tallies(c *engine.Check) bool {
	return c.Shadow && (c.Algorithm == "calendar" || c.Algorithm == "total") && !c.Probe
}

func numberAt(packed string, i int) float64 {
	return math.Float64frombits(binary.LittleEndian.Uint64([]byte(packed[i*numberSize:][:numberSize])))
}

func waitAt(packed string, i int) time.Duration {
	micros := numberAt(packed, i)
	if micros >= never {
		return weir.Never
	}
	return time.Duration(micros) * time.Microsecond
}

// leavesRecord reports whether a script with this reply has a record. A denial has none.
func leavesRecord(o op, checks []engine.Check, reply string) bool {
	switch {
	case o == draw && len(reply) == drawReplySize:
		return numberAt(reply[answerSize:], 0) > 0
	case o == take && len(reply) == len(checks)*answerSize:
		for i := range checks {
			if !checks[i].Shadow && numberAt(reply[i*answerSize:], 0) != 0 {
				return false
			}
		}
	}
	return true
}

// readReply answers checks. A refund or an undo has a balance only for a Watched check.
func readReply(o op, checks []engine.Check, reply string) error {
	if len(reply) != len(checks)*answerSize {
		return fmt.Errorf("the reply for %d limits has %d bytes", len(checks), len(reply))
	}
	for i := range checks {
		c, answer := &checks[i], reply[i*answerSize:][:answerSize]
		if c.Algorithm == "total" {
			c.Credit = int64(numberAt(answer[3*numberSize:], receiptX))
		}
		if o < refund {
			readAnswer(answer, c)
		} else if c.Watched {
			readBalance(answer, c)
			c.Returned = answer[answerSize-1]&noteReturned != 0
		}
		if c.Keep && (o == spend || o == charge) && numberAt(c.Receipt, receiptX) < 0 {
			c.Used = 0 // the cost went to the closed period, and has crossed no alert's mark in this one
		}
	}
	return nil
}

func readAnswer(answer string, c *engine.Check) {
	readBalance(answer, c)
	c.RetryAfter = waitAt(answer, 0)
	c.Allowed = c.RetryAfter == 0
	receipt := answer[3*numberSize:][:receiptSize]
	if c.Share != nil {
		receipt += string(rune(classOf(c)))
	}
	c.Receipt = receipt
}

func readBalance(answer string, c *engine.Check) {
	size := c.Burst
	if c.N == 0 {
		size = 0
	}
	room := int64(min(max(numberAt(answer, 1), -1<<62), most))
	c.Remaining = max(room, 0)
	c.Used = size + c.Credit - room
	c.ResetAfter = waitAt(answer, 2)
	c.Paused = answer[answerSize-1]&notePaused != 0
}
