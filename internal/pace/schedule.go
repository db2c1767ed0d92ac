package pace

import (
	"math"
	"time"
)

// Advice is what one answer says. The zero Advice is that of a call that failed.
type Advice struct {
	Served  bool          // the server took the call
	Refused bool          // it turned the call away for its rate
	Hold    time.Duration // send nothing for this long

	// If Window is positive, Available more calls may go within it, Gap apart.
	Available   int64
	Window, Gap time.Duration
}

const (
	// patience is how long a call that went alone keeps the next waiting for its answer.
	patience = time.Second
	// timerSlack is how late a timer may fire without slowing the pace.
	timerSlack = 10 * time.Millisecond
	// strictCalls is how many calls are spaced strictly after a refusal.
	strictCalls = 1000
	// The hold after a refusal that gives no wait doubles from the first of these to the second.
	firstBackoff, longestBackoff = 250 * time.Millisecond, 30 * time.Second
)

// schedule says when a key's next call may go. It reads no clock and takes no lock.
type schedule struct {
	sent, answered int64
	last           time.Time // when the latest call went

	heldUntil time.Time
	heldAfter int64 // the calls sent before the latest hold

	backoff time.Duration // the latest hold of our own choosing; 0 once a later call is served

	counted bool // calls need credit, or else go one at a time
	unheard bool // no call has been answered yet
	credit  int64
	gap     time.Duration
	expires time.Time // of the advice behind credit and gap
	// spentAfter is the count of calls sent that uses up that advice, or 0. credit may run out sooner,
	// since it assumes the worst of calls that overlap.
	spentAfter int64

	strictUntil int64         // a count of calls sent
	quickest    time.Duration // of the round trips
}

// stamp places a call among the others.
type stamp struct {
	at             time.Time
	sent, answered int64
}

// strict reports that the server has lately refused a paced call, and so may allow no jitter.
func (s *schedule) strict() bool { return s.sent < s.strictUntil }

// due returns the time before which the server wants no call.
func (s *schedule) due() time.Time {
	gap := s.gap
	if s.strict() {
		gap += gap / 32
	}
	return later(s.heldUntil, s.last.Add(gap))
}

// opens returns when the next call may go, unless an answer comes first.
func (s *schedule) opens() time.Time {
	if !s.counted || s.credit > 0 || s.sent == s.answered {
		return s.due()
	}
	opens := later(s.due(), s.last.Add(patience))
	if s.spentAfter > 0 && s.sent >= s.spentAfter {
		return later(opens, s.expires) // however slow the answers are, the server has no more room
	}
	return opens
}

// backOff returns the hold for a refusal that gives no wait. Calls that were under way
// together count as one refusal.
func (s *schedule) backOff(c stamp) time.Duration {
	if c.sent <= s.heldAfter {
		return 0
	}
	s.backoff = min(max(2*s.backoff, firstBackoff), longestBackoff)
	return s.backoff
}

func (s *schedule) send(now time.Time) stamp {
	if s.unheard && s.sent > s.answered {
		s.counted = false // the first call is slow, and nothing says that there is a limit
	}
	if due := s.due(); s.gap > 0 && !s.strict() && now.Sub(due) < timerSlack {
		s.last = due
	} else {
		s.last = now
	}
	s.sent++
	s.credit = max(s.credit-1, 0)
	return stamp{now, s.sent, s.answered}
}

func (s *schedule) hold(until time.Time) {
	s.heldUntil = later(s.heldUntil, until)
	s.heldAfter = s.sent
	s.counted = true
	s.unheard = false
	s.credit = 0
	s.spentAfter = 0
}

// answer takes all of a but its Hold. queued says whether callers are waiting.
func (s *schedule) answer(now time.Time, c stamp, a Advice, queued bool) {
	s.answered++
	if a.Refused && s.gap > 0 {
		s.strictUntil = s.sent + strictCalls
	}
	if a.Served && c.sent > s.heldAfter {
		s.backoff = 0
	}
	if trip := now.Sub(c.at); a.Served {
		if s.quickest == 0 || trip < s.quickest {
			s.quickest = trip
		}
		if s.strict() && c.sent == s.sent {
			// A slow call may have been slow to arrive, and the gap counts from its arrival.
			s.last = later(s.last, now.Add(-s.quickest))
		}
	}
	switch {
	case c.sent <= s.heldAfter: // older news than the hold
	case a.Window > 0:
		// The server may have counted none of the calls that overlapped this one, or all.
		overlapped := s.sent - c.answered - 1
		s.credit = min(max(s.credit, a.Available-overlapped), a.Available)
		s.counted = true
		s.gap = a.Gap
		s.noteAvailable(now, c, a.Available)
		s.expires = now.Add(a.Window)
	case s.unheard:
		s.counted = false
	case a.Served && !now.Before(s.expires):
		// With no advice, each round trip doubles the calls, until nobody waits.
		s.counted = s.counted && queued
		s.gap = 0
		s.credit += 2
		if !s.counted {
			s.credit = 0
		}
	}
	s.unheard = false
}

// noteAvailable sets spentAfter from the answer to c.
func (s *schedule) noteAvailable(now time.Time, c stamp, available int64) {
	available = min(available, math.MaxInt64-c.sent)
	most := c.sent + available
	if s.spentAfter == 0 || !now.Before(s.expires) {
		s.spentAfter = most
		return
	}
	// c may have overtaken other calls on its way. So it adds to the earlier advice only the
	// room that there is if the server has counted none of those.
	sure := c.answered + 1 + available
	s.spentAfter = min(max(s.spentAfter, sure), most)
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
