package weirhttp

import (
	"net/http"
	"sync"

	"github.com/weir/weir/internal/admit"
)

// Option configures Limit, Quota or Shed.
type Option func(*options)

type options struct {
	name    string
	legacy  bool
	refused http.Handler
	*incomparable
}

// incomparable is apart, so that options stays comparable.
type incomparable struct {
	skip    func(*http.Request) bool
	inBytes []string
	bodies  sync.Map // of denials, by limits' names, which no client chooses
}

func newOptions(opts []Option) *options {
	o := &options{name: admit.DefaultName, incomparable: new(incomparable)}
	for _, opt := range opts {
		if opt != nil {
			opt(o)
		}
	}
	return o
}

// WithName sets what Limit calls its limit in responses. The default is "default".
// Quota uses the names in its policy.
func WithName(name string) Option {
	return func(o *options) {
		if name != "" {
			o.name = name
		}
	}
}

// WithXRateLimit also sends X-RateLimit-Limit, X-RateLimit-Remaining and
// X-RateLimit-Reset. The last is in Unix seconds, as GitHub's is.
func WithXRateLimit() Option { return func(o *options) { o.legacy = true } }

// WithContentBytes names the weighted limits whose cost is in bytes of content, so
// that RateLimit-Policy gives that as their unit.
func WithContentBytes(names ...string) Option {
	return func(o *options) { o.inBytes = append(o.inBytes, names...) }
}

// WithDenied has h write the status and body of a denial. Retry-After and the
// RateLimit fields are set before it runs. It is not called for a 503, which
// the client did not cause.
func WithDenied(h http.Handler) Option { return func(o *options) { o.refused = h } }

// WithSkip passes the requests for which skip returns true straight to the handler. They
// are charged nothing, and get no fields. Go by nothing that a client can forge.
func WithSkip(skip func(*http.Request) bool) Option { return func(o *options) { o.skip = skip } }
