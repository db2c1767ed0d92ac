package main

import (
	"log/slog"
	"net"
	"sync"
	"time"
)

const (
	// grace is how long a connection is safe from being closed for a newer one.
	grace           = 100 * time.Millisecond
	farewellTimeout = 10 * time.Millisecond
	warnEvery       = 10 * time.Second

	noConnections = "weirserver has too many connections, and this one was idle or slow"
	noMemory      = "weirserver has no memory for more requests: see -max-memory"
)

// A gate is a listener that keeps its connections, and the memory of their requests, within a
// capacity. It makes room at the cost of the client that has kept it waiting longest, so idle and
// stalled clients cannot shut out one that works. Making room takes a look at every connection.
type gate struct {
	net.Listener
	capacity
	name     string
	newMeter func() meter

	mu       sync.Mutex // also guards every conn and meter
	conns    map[*conn]struct{}
	used     int64 // the sum of the conns' charges
	warnedAt time.Time
}

// A meter estimates the memory of one connection's requests, for one protocol.
// Its methods are called with the gate's lock held.
type meter interface {
	// read notes that n bytes came from the client.
	read(c *conn, n int)
	// bytes is all that the requests hold.
	bytes() int64
	// deciding reports whether a whole request has come, and is not yet answered.
	deciding() bool
	// canShed reports whether shed would free any memory.
	canShed(c *conn) bool
	// shed refuses the requests that wait for the client. It may drop c.
	shed(c *conn)
	// farewell is what to send before the connection is dropped, or nil.
	farewell(c *conn, why string) []byte
}

// A conn is a connection that a gate counts. It hides the methods of net.TCPConn that would
// read past the meter.
type conn struct {
	net.Conn
	gate  *gate
	meter meter

	charge   int64
	since    time.Time // when it began to wait for the client
	answered bool      // it has completed a request, and has begun no other
	writing  bool
	dropped  bool
}

func newGate(l net.Listener, name string, room capacity, newMeter func() meter) *gate {
	return &gate{Listener: l, capacity: room, name: name, newMeter: newMeter, conns: map[*conn]struct{}{}}
}

func (g *gate) Accept() (net.Conn, error) {
	raw, err := g.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: raw, gate: g, meter: g.newMeter()}
	// Meanwhile, later clients wait in the kernel's queue, where they use no descriptor.
	for start := time.Now(); !g.add(c, time.Since(start) > grace); {
		time.Sleep(grace / 20)
	}
	return c, nil
}

// add reports whether there was room for c, or room could be made.
func (g *gate) add(c *conn, overdue bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.conns) >= g.connections {
		old := g.leastUseful()
		if old == nil || !overdue && time.Since(old.since) < grace {
			return false
		}
		g.warn(noConnections)
		old.drop(noConnections)
	}
	c.since = time.Now()
	g.conns[c] = struct{}{}
	return true
}

// leastUseful returns the connection to close for a new one, or nil if all are being answered.
// Clients that rest between requests are spared while a quarter of the connections are stalled.
func (g *gate) leastUseful() *conn {
	var oldest, oldestStalled *conn
	stalled := 0
	for c := range g.conns {
		if c.meter.deciding() && !c.writing {
			continue
		}
		oldest = older(oldest, c)
		if !c.answered {
			stalled++
			oldestStalled = older(oldestStalled, c)
		}
	}
	if stalled > g.connections/4 {
		return oldestStalled
	}
	return oldest
}

func older(a, b *conn) *conn {
	if a == nil || b.since.Before(a.since) {
		return b
	}
	return a
}

// makeRoom sheds waiting requests, oldest first, and reports whether more bytes then fit.
func (g *gate) makeRoom(more int64) bool {
	for g.used+more > g.requestBytes {
		g.warn(noMemory)
		var oldest *conn
		for c := range g.conns {
			if c.meter.canShed(c) {
				oldest = older(oldest, c)
			}
		}
		if oldest == nil {
			return false
		}
		oldest.meter.shed(oldest)
		oldest.recount()
	}
	return true
}

func (g *gate) warn(why string) {
	if time.Since(g.warnedAt) > warnEvery {
		g.warnedAt = time.Now()
		slog.Warn("refusing clients", "name", g.name, "why", why)
	}
}

// recount brings the gate's sum up to date with c's meter. The caller holds the lock.
func (c *conn) recount() {
	var charge int64
	if !c.dropped {
		charge = c.meter.bytes()
	}
	c.gate.used += charge - c.charge
	c.charge = charge
}

// drop closes c, and says why if the protocol can. The caller holds the lock.
func (c *conn) drop(why string) {
	if text := c.meter.farewell(c, why); text != nil {
		// The deadline is short because the lock is held, and the client may not be reading.
		_ = c.SetWriteDeadline(time.Now().Add(farewellTimeout))
		_, _ = c.Conn.Write(text)
	}
	c.forget()
	_ = c.Conn.Close()
}

func (c *conn) forget() {
	c.dropped = true
	c.recount()
	delete(c.gate.conns, c)
}

func (c *conn) Close() error {
	c.gate.mu.Lock()
	c.forget()
	c.gate.mu.Unlock()
	return c.Conn.Close()
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n == 0 {
		return 0, err
	}
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	c.meter.read(c, n)
	c.recount()
	c.gate.makeRoom(0)
	if c.dropped {
		return 0, &net.OpError{Op: "read", Net: "tcp", Err: net.ErrClosed}
	}
	return n, err
}

// Write marks the connection, so that a client that reads no answers counts as stalled.
func (c *conn) Write(p []byte) (int, error) {
	c.setWriting(true)
	defer c.setWriting(false)
	return c.Conn.Write(p)
}

func (c *conn) setWriting(writing bool) {
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	c.writing = writing
}

// CloseWrite lets net/http deliver a refusal to a client that is still sending.
func (c *conn) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}

// A connAddr leads from a request back to its conn. The local address is the one thing that
// net/http, gRPC and TLS all pass on.
type connAddr struct {
	net.Addr
	conn *conn
}

func (c *conn) LocalAddr() net.Addr { return connAddr{c.Conn.LocalAddr(), c} }
