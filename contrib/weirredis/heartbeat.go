package weirredis

import (
	"context"
	"errors"
	"net"
	"net/http/httptrace"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const (
	// A server that sends nothing for maxSilence is out. That is counted in ticks of the
	// heartbeat's goroutine, so a process that is paused or short of cores does not blame its server.
	maxSilence, tick = 500 * time.Millisecond, 25 * time.Millisecond
	// maxStuck is how long the heartbeat waits on a silent connection before it tries a new one.
	maxStuck = time.Second
	// Beats are a millisecond apart for each replica, within these bounds. So a server gets
	// no more than 1,000 a second from up to 1,000 replicas.
	minInterval, maxInterval = 100 * time.Millisecond, time.Second
)

var (
	errStuck   = errors.New("the heartbeat's connection is stuck")
	errRetired = errors.New("the server has no keys any more")
)

// heartbeat alone decides whether a server is out. It has a connection of its own, so
// nothing that callers send can keep it waiting. It runs while an engine is open or calls are made.
type heartbeat struct {
	*lane
	client redis.UniversalClient // nil while it is not connected
	hangUp func()
	// progress is set when its connection gets a step further.
	progress atomic.Bool
	census
	nextSurvey, nextInfo time.Time
}

func (h *heartbeat) run() {
	for over := false; !over; {
		h.used.Store(false)
		select {
		case <-h.wake: // this beat answers it
		default:
		}
		ended := *h.nextBeat.Swap(new(make(chan struct{})))
		err := h.watch()
		over = errors.Is(err, redis.ErrClosed) || errors.Is(err, errRetired)
		switch {
		case errors.Is(err, errRetired):
			h.judge(nil)
		case errors.Is(err, errStuck), exhausted(err): // no verdict
		default:
			h.judge(err)
		}
		h.report()
		close(ended)
		if over {
			h.all.nodes.CompareAndDelete(h.node, h.lane)
			h.used.Store(false)
		}
		over = over || !h.rest()
	}
	h.disconnect()
	h.beating.Store(false)
	if len(h.wake) > 0 || h.used.Load() { // a call came as it ended
		h.start()
	}
}

// report tells the engines what is wrong.
func (h *heartbeat) report() {
	engines := h.all.engines.Value()
	if cause := context.Cause(h.state()); cause != nil && !errors.Is(cause, redis.ErrClosed) {
		kind := unreachable
		if answered(cause) {
			kind = refused
		}
		engines.tell(kind, &outage{cause: cause})
	}
	found := h.findings.Load()
	engines.tell(misconfigured, found.wrong)
	engines.tell(evicting, found.evicts)
}

// rest waits until a beat is due, and reports whether one is wanted.
func (h *heartbeat) rest() bool {
	interval := min(max(time.Duration(h.replicas.Load())*time.Millisecond, minInterval), maxInterval)
	for rested := time.Duration(0); rested < interval; rested += 2 * tick {
		h.heard.Store(false)
		select {
		case <-h.wake:
			return true
		case <-time.After(2 * tick):
		}
		if h.busy() && !h.heard.Load() {
			return true
		}
	}
	// With no engine, the last beat still has to take the engines off the count.
	return h.used.Load() || len(h.counted) > 0 && h.state().Err() == nil || len(h.all.engines.Value().ids()) > 0
}

// watch makes one beat, and judges the server to be out if it falls silent meanwhile.
func (h *heartbeat) watch() error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer h.overdue.Store(false)
	outcome := make(chan error, 1)
	go func() { outcome <- h.beat(ctx) }()

	limit := maxSilence
	if h.node == nil {
		limit += extraTime // the progress of the client's own handshakes cannot be seen
	}
	var silence, stuck time.Duration
	for {
		select {
		case err := <-outcome:
			if err != nil && ctx.Err() != nil {
				return errStuck
			}
			return err
		case <-time.After(tick):
		}
		// A timer's goroutine runs first. This lets those that read replies have their turn.
		runtime.Gosched()
		h.overdue.Store(true)
		silence += tick
		stuck += tick
		if h.progress.Swap(false) {
			silence, stuck = 0, 0
		}
		if h.heard.Swap(false) {
			silence = 0
		}
		if silence == limit {
			h.judge(errSilent)
			h.report()
		}
		if stuck >= limit+maxStuck {
			cancel()
		}
	}
}

func (h *heartbeat) beat(ctx context.Context) error {
	switch h.all.client.(type) {
	case *redis.ClusterClient, *redis.Ring:
		if h.node == nil {
			return h.all.discover(ctx)
		}
	}
	old := h.client != nil
	err := h.visit(ctx)
	if err != nil && old && ctx.Err() == nil {
		// One lost connection is no outage, and a new one may lead to a new master.
		err = h.visit(ctx)
	}
	if err != nil {
		h.all.reload(ctx) // a replica may have taken over
	}
	return err
}

// visit asks the server all that is due. If that fails, it drops the connection.
func (h *heartbeat) visit(ctx context.Context) (err error) {
	defer func() {
		if err != nil {
			h.disconnect()
		}
	}()
	if h.node != nil && isClosed(h.node) {
		return redis.ErrClosed
	}
	if h.client == nil {
		if err := h.connect(ctx); err != nil {
			return err
		}
	}
	defer context.AfterFunc(ctx, h.hangUp)()
	if err := h.count(ctx); err != nil {
		return err
	}
	return h.inspect(ctx)
}

// connect opens a connection as the lane's client would.
func (h *heartbeat) connect(ctx context.Context) error {
	h.nextSurvey = time.Time{}
	if h.node == nil { // a kind of client whose address is unknown
		h.client, h.hangUp = h.all.client, func() {}
		return nil
	}
	o := h.node.Options()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		DNSDone:     func(httptrace.DNSDoneInfo) { h.progress.Store(true) },
		ConnectDone: func(string, string, error) { h.progress.Store(true) },
	})
	conn, err := o.Dialer(ctx, o.Network, o.Addr)
	if err != nil {
		return err
	}
	h.progress.Store(true)
	client := redis.NewClient(&redis.Options{
		Dialer: func(context.Context, string, string) (net.Conn, error) { return watchedConn{conn, &h.progress}, nil },
		Addr:   o.Addr, DB: o.DB, ClientName: o.ClientName, OnConnect: o.OnConnect,
		Username: o.Username, Password: o.Password, CredentialsProvider: o.CredentialsProvider,
		CredentialsProviderContext: o.CredentialsProviderContext, StreamingCredentialsProvider: o.StreamingCredentialsProvider,
		Protocol: 2, PoolSize: 1, MaxRetries: -1, ReadTimeout: -1, DisableIdentity: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
	h.client = client
	h.hangUp = func() { _, _ = conn.Close(), client.Close() }
	return nil
}

func (h *heartbeat) disconnect() {
	if h.client != nil {
		h.hangUp()
		h.client = nil
	}
}

// watchedConn notes each time that bytes come.
type watchedConn struct {
	net.Conn
	progress *atomic.Bool
}

func (c watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.progress.Store(true)
	}
	return n, err
}

// isClosed reports whether c is closed. It sends nothing: a cancelled command fails before it gets a connection.
func isClosed(c *redis.Client) bool {
	if c.PoolStats().TotalConns > 0 {
		return false
	}
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return errors.Is(c.Time(ctx).Err(), redis.ErrClosed)
}
