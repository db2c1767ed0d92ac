// Package weirgin puts a limiter or a quota engine in front of gin handlers.
//
// It is weirhttp's middleware, with the same options, fields and bodies, and a denial
// aborts the chain. Handlers give c.Request.Context() to weirhttp's ReportCost,
// ReportNamedCost and ResultFrom. c itself serves only under gin's ContextWithFallback.
package weirgin

import (
	"net/http"
	"sync"

	"github.com/gin-gonic/gin"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/weirhttp"
)

// Limit charges each request one unit under its key, as weirhttp.Limit does.
//
// Until SetTrustedProxies is called, gin's ClientIP believes any X-Forwarded-For, and so lets
// a client choose its key. weirhttp.ClientIP does not.
func Limit(l *weir.Limiter[string], key func(*gin.Context) string, opts ...weirhttp.Option) gin.HandlerFunc {
	return adapt(func(p *passage) http.Handler {
		return weirhttp.Limit(l, func(*http.Request) string { return key(p.c) }, opts...)(p)
	})
}

// Quota decides each request with e, as weirhttp.Quota does. When the rest of the chain
// returns or panics, it settles the reported costs and frees the in-flight slots.
func Quota(e *engine.Engine, req func(*gin.Context) engine.Request, opts ...weirhttp.Option) gin.HandlerFunc {
	return adapt(func(p *passage) http.Handler {
		return weirhttp.Quota(e, func(*http.Request) engine.Request { return req(p.c) }, opts...)(p)
	})
}

// passage takes one request at a time through a middleware of its own, whose functions can
// thus see the gin.Context. To carry that in the request would take a copy of the request,
// and the server does not remove the uploaded files of a copy.
type passage struct {
	middleware http.Handler
	c          *gin.Context
	passed     bool
}

func adapt(build func(*passage) http.Handler) gin.HandlerFunc {
	idle := sync.Pool{New: func() any {
		p := new(passage)
		p.middleware = build(p)
		return p
	}}
	return func(c *gin.Context) {
		p := idle.Get().(*passage)
		p.c, p.passed = c, false
		// Deferred, since gin goes on with the chain if a key function's panic is recovered.
		defer func() {
			if !p.passed {
				c.Abort()
			}
			p.c = nil
			idle.Put(p)
		}()
		p.middleware.ServeHTTP(c.Writer, c.Request)
	}
}

// ServeHTTP runs the rest of the chain. weirhttp never wraps gin's writer.
func (p *passage) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	c, original := p.c, p.c.Request
	p.passed, c.Request = true, r
	defer func() {
		// A request that the chain has put in place stays, as is usual in gin.
		if c.Request == r {
			c.Request = original
		}
	}()
	c.Next()
}
