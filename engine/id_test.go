package engine_test

import (
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

func (s *scene) chargeOnce(r engine.Request, id string) error {
	_, err := s.Charge(s.t.Context(), r.WithID(id))
	return err
}

func TestIDActsOnceForADay(t *testing.T) {
	path := engine.WithSnapshot(filepath.Join(t.TempDir(), "usage"), 0)
	p := onePlan(weighted("balance", "total 100"))
	s := newScene(t, p, path)
	repeat := func() {
		require.NoError(t, s.chargeOnce(acme(10), "job"))
		require.NoError(t, s.Credit(t.Context(), acme(0).WithID("payment"), "balance", 500))
	}
	repeat()
	repeat()
	s.left(590)

	res, err := s.Charge(t.Context(), acme(999).WithID("job"))
	require.NoError(t, err)
	assert.Equal(t, engine.Result{Allowed: true}, public(res))
	res, err = s.Charge(t.Context(), engine.Request{Tenant: "other", Cost: 7}.WithID("job"))
	require.NoError(t, err)
	assert.EqualValues(t, 93, res.Remaining, "each tenant has its own ids")

	require.NoError(t, s.Close())
	s = newSceneAt(t, s.Now().Add(day-1), p, path)
	repeat()
	s.left(590)
	s.pass(1)
	repeat()
	s.left(1080)
	require.NoError(t, s.Close())
}

func TestIDIsRefusedWhereItCannotHold(t *testing.T) {
	s := newScene(t, onePlan(weighted("balance", "total 100")))
	r := acme(1).WithID("a")
	_, err := s.Take(t.Context(), r)
	require.ErrorIs(t, err, weir.ErrInvalid)
	_, err = s.Wait(t.Context(), r)
	require.ErrorIs(t, err, weir.ErrInvalid)
	require.ErrorIs(t, s.Reset(t.Context(), r, "balance"), weir.ErrInvalid)
	require.ErrorIs(t, s.chargeOnce(r, ""), weir.ErrInvalid)
	require.ErrorIs(t, s.chargeOnce(r, strings.Repeat("x", 257)), weir.ErrInvalid)
	s.left(100)
	require.NoError(t, s.chargeOnce(r, strings.Repeat("x", 256)))
	s.left(99)
	assert.Equal(t, acme(1).WithID("b").WithCost("n", 2), r.WithCost("n", 2).WithID("b"))
}

func TestIDRepeatsReturnOnceTheFirstHasActed(t *testing.T) {
	s := newScene(t, onePlan(weighted("balance", "total 1000")))
	var all sync.WaitGroup
	for range 16 {
		all.Go(func() {
			for i := range 100 {
				assert.NoError(t, s.chargeOnce(acme(1), strconv.Itoa(i)))
				usage, _ := s.Usage(t.Context(), "acme")
				assert.Greater(t, usage[0].Used, int64(i))
			}
		})
	}
	all.Wait()
	s.left(900)
}

func TestIDOfAFailedCallIsUnused(t *testing.T) {
	s := newScene(t, onePlan(perSubject("user", "fixed-window 5/m")), engine.WithMaxKeys(2))
	s.allow(user("a"))
	s.allow(user("b"))
	require.ErrorIs(t, s.chargeOnce(user("c"), "job"), weir.ErrTableFull)
	s.pass(time.Minute)
	s.Sweep()
	require.NoError(t, s.chargeOnce(user("c"), "job"))
	assert.EqualValues(t, 3, s.allow(user("c")).Remaining)
}

func TestIDsOfMadeUpTenantsLeaveRoomForListedOnes(t *testing.T) {
	p := onePlan(weighted("balance", "total 1000"))
	p.Tenants = tenants{"acme": {}}
	s := newScene(t, p, engine.WithMaxKeys(64))
	stranger := engine.Request{Tenant: "stranger"}
	for i := range 64 {
		require.NoError(t, s.chargeOnce(stranger, strconv.Itoa(i)))
	}
	require.ErrorIs(t, s.chargeOnce(stranger, "more"), weir.ErrTableFull)
	require.ErrorIs(t, s.Credit(t.Context(), stranger.WithID("more"), "balance", 5), weir.ErrTableFull)
	require.NoError(t, s.chargeOnce(stranger, "0"), "a repeat needs no room")
	assert.EqualValues(t, 1000-64-1, s.peek(stranger).Remaining)

	require.NoError(t, s.chargeOnce(acme(3), "job"))
	s.left(997)
	s.pass(day)
	s.Sweep()
	require.NoError(t, s.chargeOnce(stranger, "more"))
}
