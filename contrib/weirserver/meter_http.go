package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/weir/weir/internal/verdict"
)

// A header line of 5 bytes, or an empty object in JSON, takes about 100 bytes once it is decoded.
// Only the start of a request can be that dense: the rest is a /json body, whose objects are counted.
const (
	denseBytes  = maxHeaderBytes + 32<<10
	denseWeight = 32
	bodyWeight  = 4
)

// An httpMeter follows the one request that an HTTP/1 connection has at a time.
type httpMeter struct {
	encrypted bool
	received  int64
	complete  bool // all of the request has come
	body      meteredBody
}

func (m *httpMeter) read(c *conn, n int) {
	if m.received == 0 && c.answered {
		c.since = time.Now()
		c.answered = false
	}
	m.received += int64(n)
}

func (m *httpMeter) bytes() int64 {
	dense := min(m.received, denseBytes)
	return dense*denseWeight + (m.received-dense)*bodyWeight
}

func (m *httpMeter) deciding() bool { return m.complete }

func (m *httpMeter) canShed(c *conn) bool { return m.received > 0 && (!m.complete || c.writing) }

func (m *httpMeter) shed(c *conn) { c.drop(noMemory) }

func (m *httpMeter) farewell(c *conn, why string) []byte {
	if m.encrypted || m.complete || c.answered || c.writing {
		return nil
	}
	problem := verdict.Plain(http.StatusServiceUnavailable, why)
	body := problem.Encode()
	return fmt.Appendf(nil, "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nRetry-After: 1\r\n"+
		"Content-Type: application/problem+json\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
}

// completeRequest keeps c from being dropped while its request is decided. It reports false if
// that is too late: the client has had a 503, so nothing may be charged.
func completeRequest(c *conn) bool {
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	c.meter.(*httpMeter).complete = true
	return !c.dropped
}

// endRequest is an http.Server's ConnState.
func endRequest(nc net.Conn, state http.ConnState) {
	if state != http.StateIdle {
		return
	}
	c := nc.LocalAddr().(connAddr).conn
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	m := c.meter.(*httpMeter)
	m.received = 0
	m.complete = false
	c.answered = true
	c.since = time.Now()
	c.recount()
}

// metered tells the gate when all of a request has come.
func metered(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := r.Context().Value(http.LocalAddrContextKey).(connAddr).conn
		if r.Body == http.NoBody {
			if completeRequest(c) {
				next.ServeHTTP(w, r)
			}
			return
		}
		body := &c.meter.(*httpMeter).body
		*body = meteredBody{r.Body, c}
		r.Body = body
		next.ServeHTTP(w, r)
		// net/http looks at the body's type to decide whether to keep the connection.
		r.Body = body.ReadCloser
		*body = meteredBody{}
	})
}

type meteredBody struct {
	io.ReadCloser
	conn *conn
}

func (b *meteredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) && !completeRequest(b.conn) {
		return 0, net.ErrClosed
	}
	return n, err
}
