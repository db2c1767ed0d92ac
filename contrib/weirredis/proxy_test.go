package weirredis_test

import (
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// fault is what a proxy does to its traffic.
type fault int32

const (
	none   fault = iota
	drop         // pass commands on, and close the connection in place of the reply
	hold         // pass commands on, and keep replies until the fault ends
	freeze       // keep commands and replies until the fault ends
	sever        // close the connection in place of a command or a reply
)

// proxy stands between a client and a server on loopback. A packet is what one read returns.
type proxy struct {
	addr   string
	target atomic.Pointer[string] // the server of new connections

	mu      sync.Mutex
	changed *sync.Cond
	fault   fault
	faults  atomic.Int64 // replies dropped or held

	delay        atomic.Int64 // of each reply, in nanoseconds
	commandDelay atomic.Int64 // of each command, in nanoseconds
	jitter       atomic.Int64 // one packet in ten is up to this many nanoseconds later still
	bitRate      atomic.Int64 // a second in each direction, for all connections together; 0 is no limit
}

// direction is one way through a proxy.
type direction struct {
	replies bool
	delay   *atomic.Int64

	mu     sync.Mutex
	freeAt time.Time // when the packets so far will have been sent, at the proxy's bitRate
}

func newProxy(t *testing.T, server string) *proxy {
	p := new(proxy)
	p.changed = sync.NewCond(&p.mu)
	p.target.Store(&server)
	commands := &direction{delay: &p.commandDelay}
	replies := &direction{delay: &p.delay, replies: true}
	t.Cleanup(func() { p.set(sever) })
	p.addr = listenOnLoopback(t, func(client net.Conn) {
		server, err := net.Dial("tcp", *p.target.Load())
		if err != nil {
			return
		}
		go func() {
			p.carry(commands, client, server)
			_ = server.Close()
		}()
		p.carry(replies, server, client)
	})
	return p
}

// listenOnLoopback serves each connection on a goroutine, and then closes it.
func listenOnLoopback(t *testing.T, serve func(net.Conn)) (addr string) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	go func() {
		for {
			client, err := ln.Accept()
			if err != nil {
				return
			}
			go func() {
				serve(client)
				_ = client.Close()
			}()
		}
	}()
	return ln.Addr().String()
}

func (p *proxy) set(f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fault = f
	p.changed.Broadcast()
}

// passes waits while a packet is to be kept, and reports whether it is to be sent.
func (p *proxy) passes(d *direction) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if d.replies && p.fault != none {
		p.faults.Add(1)
	}
	for p.fault == freeze || p.fault == hold && d.replies {
		p.changed.Wait()
	}
	if d.replies {
		return p.fault == none
	}
	return p.fault != sever
}

// carry copies packets, in order, until a connection or a fault ends it.
func (p *proxy) carry(d *direction, from, to net.Conn) {
	for packet := make([]byte, 4096); ; {
		n, err := from.Read(packet)
		if err != nil || !p.passes(d) {
			return
		}
		time.Sleep(p.travelTime(d, n))
		if _, err := to.Write(packet[:n]); err != nil {
			return
		}
	}
}

func (p *proxy) travelTime(d *direction, bytes int) time.Duration {
	wait := time.Duration(d.delay.Load())
	if most := p.jitter.Load(); most > 0 && rand.IntN(10) == 0 {
		wait += time.Duration(rand.Int64N(most))
	}
	rate := p.bitRate.Load()
	if rate == 0 {
		return wait
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if now := time.Now(); d.freeAt.Before(now) {
		d.freeAt = now
	}
	d.freeAt = d.freeAt.Add(time.Duration(8*bytes) * time.Second / time.Duration(rate))
	return wait + time.Until(d.freeAt)
}
