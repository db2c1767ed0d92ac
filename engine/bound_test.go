package engine_test

import (
	"fmt"
	"runtime/debug"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

// A full log of logUnits takes at least logBytes.
const (
	logUnits = 2000
	logBytes = 8 * logUnits
	roomFor  = 2 << 20
)

func logPolicy() *engine.Policy {
	p := onePlan(engine.Rule{Name: "log", Limit: fmt.Sprintf("sliding-log %d/h", logUnits), Per: "subject", Weighted: true})
	p.Tenants = tenants{"acme": {}, "other": {}}
	return p
}

func ignoreErrors() engine.Option { return engine.WithErrorHandler(func(error) {}) }

// requireBounded has acme fill the logs of many subjects. They must stay within roomFor and
// its reserve, and shut no other listed tenant out.
func requireBounded(s *scene, fill func(subject string) engine.Result) {
	s.t.Helper()
	filled := 0
	var last engine.Result
	for i := range 400 {
		last = fill(strconv.Itoa(i))
		if last.Allowed {
			filled++
		}
	}
	require.LessOrEqual(s.t, filled*logBytes, roomFor+roomFor/8)
	assert.Greater(s.t, filled*logBytes, roomFor/2)
	assert.Equal(s.t, engine.Full, last.Reason())
	s.allow(engine.Request{Tenant: "other", Subject: "u", Cost: logUnits})
}

func (s *scene) fillLog(subject string) engine.Result {
	return s.take(engine.Request{Tenant: "acme", Subject: subject, Cost: logUnits})
}

func TestTheBoundAndItsReserveCountBytes(t *testing.T) {
	s := newScene(t, logPolicy(), engine.WithMaxMemory(roomFor), ignoreErrors())
	requireBounded(s, s.fillLog)
	s.pass(time.Hour)
	assert.True(t, s.fillLog("new").Allowed, "idle logs give their bytes back")
}

func TestTheDefaultBoundIsHalfOfTheMemoryLimit(t *testing.T) {
	before := debug.SetMemoryLimit(2 * roomFor)
	e, err := engine.New(logPolicy(), ignoreErrors())
	debug.SetMemoryLimit(before)
	require.NoError(t, err)
	s := &scene{Engine: e, t: t}
	requireBounded(s, s.fillLog)
}

func TestSettlementsDoNotGrowLogsPastTheBound(t *testing.T) {
	s := newScene(t, logPolicy(), engine.WithMaxMemory(roomFor), ignoreErrors())
	for i := range 400 {
		s.allow(user(strconv.Itoa(i)))
	}
	requireBounded(s, func(subject string) engine.Result {
		res := s.take(user(subject))
		require.NoError(t, s.Settle(t.Context(), &res, logUnits-1))
		return res
	})
}

func TestAFullTableIsCountedAndReported(t *testing.T) {
	var told []error
	s := newScene(t, onePlan(perSubject("login", "sliding-log 5/15m")), engine.WithMaxKeys(10),
		engine.WithErrorHandler(func(err error) { told = append(told, err) }))
	for i := range 30 {
		s.take(user(strconv.Itoa(i)))
	}
	assert.Equal(t, engine.Full, s.take(user("alice")).Reason())
	assert.EqualValues(t, 21, s.Stats().Denials[engine.Full])
	assert.Zero(t, s.Stats().Denials[engine.Limited])
	require.Len(t, told, 1)
	require.ErrorIs(t, told[0], weir.ErrTableFull)
	assert.ErrorContains(t, told[0], `"login"`)

	s.pass(time.Minute)
	s.take(user("alice"))
	assert.Len(t, told, 2)
}

func TestALimitPerAddressStopsAFloodOfNames(t *testing.T) {
	login := engine.Rule{Name: "login", Limit: "sliding-log 5/15m", Per: "subject,ip", Lockout: "1h"}
	address := engine.Rule{Name: "address", Limit: "sliding-log 100/15m", Per: "ip"}
	for want, plan := range map[engine.Reason]rules{engine.Full: {login}, engine.Granted: {login, address}} {
		p := onePlan(plan...)
		p.Labels = []string{"ip"}
		s := newScene(t, p, engine.WithMaxMemory(1<<20), ignoreErrors())
		for i := range 1000 {
			s.take(user(fmt.Sprintf("%04000d", i)).With("ip", "203.0.113.9"))
		}
		assert.Equal(t, want, s.take(user("alice").With("ip", "192.0.2.1")).Reason())
	}
}
