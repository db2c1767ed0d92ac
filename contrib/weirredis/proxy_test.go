package weirredis_test

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// fault is what a proxy does to replies. Commands always get through.
type fault int32

const (
	none fault = iota
	drop       // close the connection in place of the reply
	hold       // keep the reply until the fault ends
)

// proxy stands between a client and a server on loopback.
type proxy struct {
	addr    string
	mu      sync.Mutex
	changed *sync.Cond
	fault   fault
	faults  atomic.Int64 // replies dropped or held
	delay   atomic.Int64 // of each reply, in nanoseconds
}

func newProxy(t *testing.T, server string) *proxy {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &proxy{addr: ln.Addr().String()}
	p.changed = sync.NewCond(&p.mu)
	t.Cleanup(func() {
		_ = ln.Close()
		p.set(drop)
	})
	go func() {
		for {
			client, err := ln.Accept()
			if err != nil {
				return
			}
			go p.serve(client, server)
		}
	}()
	return p
}

func (p *proxy) set(f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fault = f
	p.changed.Broadcast()
}

// passes waits while replies are held, and reports whether this one is to be sent.
func (p *proxy) passes() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fault != none {
		p.faults.Add(1)
	}
	for p.fault == hold {
		p.changed.Wait()
	}
	return p.fault == none
}

func (p *proxy) serve(client net.Conn, addr string) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	for reply := make([]byte, 4096); ; {
		n, err := server.Read(reply)
		if err != nil || !p.passes() {
			return
		}
		time.Sleep(time.Duration(p.delay.Load()))
		if _, err := client.Write(reply[:n]); err != nil {
			return
		}
	}
}
