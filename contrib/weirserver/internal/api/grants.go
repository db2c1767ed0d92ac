package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/verdict"
)

const maxHoldSeconds = 3600

type cancelBody struct {
	Grant string `json:"grant"`
}

type settleBody struct {
	cancelBody
	Cost  *int64           `json:"cost"`
	Costs map[string]int64 `json:"costs"`
}

type extendBody struct {
	cancelBody
	HoldSeconds int64 `json:"hold_seconds"`
}

// detach keeps the charge of a grant that lapses. Otherwise never settling would be a way round a limit.
func (a *API) detach(ctx context.Context, res *engine.Result, holdSeconds int64) (id string, err error) {
	return a.engine.Detach(context.WithoutCancel(ctx), res, time.Duration(holdSeconds)*time.Second, engine.KeepCharge)
}

// hold hands a new grant to the engine, or else refunds it.
func (a *API) hold(ctx context.Context, res *engine.Result, holdSeconds int64) (id string, err error) {
	id, err = a.detach(ctx, res, holdSeconds)
	if err != nil {
		warn(a.engine.Cancel(ctx, res))
	}
	return id, err
}

// refuseHold answers a lack of room with a denial. A caller may fail open on a 5xx, and could then
// pass its limits by holding too much.
func refuseHold(w http.ResponseWriter, cause error) {
	if !errors.Is(cause, weir.ErrTableFull) {
		fail(w, cause)
		return
	}
	v := verdict.Verdict{Reason: engine.Limited, RetryAfter: time.Second}
	sendDecision(w, &engine.Result{RetryAfter: v.RetryAfter}, &v, additions{detail: "too many grants are held, by this tenant or in all"})
}

// check comes before anything is settled, so that a mistake changes nothing.
func (b *settleBody) check() error {
	if b.Cost != nil && *b.Cost < 0 {
		return errors.New(`"cost" must not be negative`)
	}
	for name, n := range b.Costs {
		if n < 0 {
			return fmt.Errorf(`"costs" %.60q must not be negative`, name)
		}
	}
	return nil
}

func (a *API) settle(w http.ResponseWriter, r *http.Request) {
	var body settleBody
	if !readBody(w, r, &body) {
		return
	}
	if err := body.check(); err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	a.withGrant(w, r, body.Grant, func(res *engine.Result) (err error) {
		if body.Cost != nil {
			err = a.engine.Settle(r.Context(), res, *body.Cost)
		}
		for name, n := range body.Costs {
			err = errors.Join(err, a.engine.SettleCost(r.Context(), res, name, n))
		}
		if err != nil {
			return err // such as a misspelt name: the grant stays held for a second try
		}
		return a.engine.Conclude(r.Context(), res)
	})
}

func (a *API) cancel(w http.ResponseWriter, r *http.Request) {
	var body cancelBody
	if readBody(w, r, &body) {
		a.withGrant(w, r, body.Grant, func(res *engine.Result) error { return a.engine.Cancel(r.Context(), res) })
	}
}

func (a *API) extend(w http.ResponseWriter, r *http.Request) {
	var body extendBody
	if !readBody(w, r, &body) {
		return
	}
	if body.HoldSeconds < 1 || body.HoldSeconds > maxHoldSeconds {
		refuse(w, http.StatusBadRequest, fmt.Sprintf(`"hold_seconds" must be from 1 to %d`, maxHoldSeconds))
		return
	}
	a.withGrant(w, r, body.Grant, func(res *engine.Result) error {
		_, err := a.detach(r.Context(), res, body.HoldSeconds)
		return err
	})
}

// withGrant runs f on the grant with this id, and answers.
func (a *API) withGrant(w http.ResponseWriter, r *http.Request, id string, f func(*engine.Result) error) {
	if id == "" {
		refuse(w, http.StatusBadRequest, `"grant" is missing: a take with "hold_seconds" returns one`)
		return
	}
	err := a.grants.inTurn(r.Context(), id, func() error {
		res, err := a.engine.Attach(r.Context(), id)
		if err != nil {
			return err
		}
		return f(&res)
	})
	switch {
	case errors.Is(err, engine.ErrUnknownGrant):
		refuse(w, http.StatusNotFound, "no such grant is held: it was settled or cancelled, or has lapsed")
	case err != nil:
		fail(w, err)
	default:
		w.WriteHeader(http.StatusNoContent)
	}
}

// grantLocks makes this server's calls for one grant take turns. The engine acts once without
// that, but would not tell the later calls that they came too late.
type grantLocks struct {
	busy sync.Map // from an id to a channel, which is closed when the call ends
}

func (l *grantLocks) inTurn(ctx context.Context, id string, f func() error) error {
	done := make(chan struct{})
	for {
		other, taken := l.busy.LoadOrStore(id, done)
		if !taken {
			break
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer close(done)
	defer l.busy.Delete(id)
	return f()
}
