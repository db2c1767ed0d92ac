package weirhttp

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"reflect"
	"strings"
)

// writer puts the fields right just before the final header is sent. A reverse proxy
// adds its upstream's fields to them, and clears the header after a 1xx response.
// It also notices when the response becomes a stream.
type writer struct {
	http.ResponseWriter
	// sent backs the header's values, and so a handler can change it.
	own, sent fields

	informed bool // a 1xx response has gone
	done     bool // the final header has
	hijacked bool
	bypassed bool // the handler writes to the ResponseWriter itself

	slot *slot // set by Shed, to be freed when a stream starts
}

// beforeHeader leaves alone a field that the handler has replaced or removed, unless
// a 1xx response has gone.
func (w *writer) beforeHeader(status int) {
	if w.done {
		return
	}
	w.done = true
	h := w.ResponseWriter.Header()
	w.repair(h, status)
	if w.slot != nil && isEventStream(h) {
		w.slot.free(true)
	}
}

// wasStream reports whether the response to r was hijacked, or was an event stream. A hijack
// that went past w cannot be seen, so then it goes by whether r asked for one.
func (w *writer) wasStream(r *http.Request) bool {
	if w.hijacked || w.bypassed && (len(r.Header["Upgrade"]) > 0 || r.Method == http.MethodConnect) {
		return true
	}
	return isEventStream(w.ResponseWriter.Header())
}

func isEventStream(h http.Header) bool {
	const want = "text/event-stream"
	types := h["Content-Type"]
	return len(types) > 0 && len(types[0]) >= len(want) && strings.EqualFold(types[0][:len(want)], want)
}

func (w *writer) repair(h http.Header, status int) {
	if w.own[policyField] == "" { // no limit is described
		return
	}
	needed := w.informed
	for i, value := range w.own[:retryAfterField] {
		needed = needed || value != "" && len(h[fieldNames[i]]) > 1
	}
	if !needed {
		return
	}
	p := tighter
	if status == http.StatusTooManyRequests {
		p = theirs
	}
	w.sent = w.own
	w.sent.merge(h, p)
}

func (w *writer) Header() http.Header {
	h := w.ResponseWriter.Header()
	if w.hijacked {
		// A proxy writes the header of an upgrade itself, having asked for it last.
		w.repair(h, http.StatusSwitchingProtocols)
	}
	return h
}

func (w *writer) WriteHeader(status int) {
	if status < http.StatusOK && status != http.StatusSwitchingProtocols {
		w.informed = true
	} else {
		w.beforeHeader(status)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *writer) Write(b []byte) (int, error) {
	w.beforeHeader(http.StatusOK)
	return w.ResponseWriter.Write(b)
}

func (w *writer) WriteString(s string) (int, error) {
	w.beforeHeader(http.StatusOK)
	return io.WriteString(w.ResponseWriter, s)
}

func (w *writer) ReadFrom(r io.Reader) (int64, error) {
	w.beforeHeader(http.StatusOK)
	if to, ok := w.ResponseWriter.(io.ReaderFrom); ok {
		return to.ReadFrom(r)
	}
	return io.Copy(w.ResponseWriter, r)
}

func (w *writer) FlushError() error {
	w.beforeHeader(http.StatusOK)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *writer) Push(target string, opts *http.PushOptions) error {
	if p, ok := w.ResponseWriter.(http.Pusher); ok {
		return p.Push(target, opts)
	}
	return http.ErrNotSupported
}

func (w *writer) CloseNotify() <-chan bool {
	if n, ok := w.ResponseWriter.(interface{ CloseNotify() <-chan bool }); ok {
		return n.CloseNotify()
	}
	return nil
}

// Unwrap is for http.ResponseController.
func (w *writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

var ownPackage = reflect.TypeFor[writer]().PkgPath()

// forHandler returns what the handler is to write to. A writer of the program's own is
// handed on as it is, since handlers may assert its type.
func (w *writer) forHandler() http.ResponseWriter {
	t := reflect.TypeOf(w.ResponseWriter)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if pkg := t.PkgPath(); pkg != "net/http" && pkg != ownPackage {
		w.bypassed, w.done = true, true
		return w.ResponseWriter
	}
	return w.withAbilities()
}

// withAbilities returns w as a Flusher or a Hijacker only if what it wraps is one,
// since handlers choose what to do by those. Each type is one pointer, and so goes into
// an interface without an allocation.
func (w *writer) withAbilities() http.ResponseWriter {
	_, flushes := w.ResponseWriter.(http.Flusher)
	_, hijacks := w.ResponseWriter.(http.Hijacker)
	switch {
	case flushes && hijacks:
		return flushHijacker{hijacker{w}}
	case flushes:
		return flusher{w}
	case hijacks:
		return hijacker{w}
	}
	return w
}

type (
	flusher       struct{ *writer }
	hijacker      struct{ *writer }
	flushHijacker struct{ hijacker }
)

func (w flusher) Flush()       { _ = w.FlushError() }
func (w flushHijacker) Flush() { _ = w.FlushError() }

func (w hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := w.ResponseWriter.(http.Hijacker).Hijack()
	if err == nil {
		w.hijacked, w.done = true, true
	}
	if err == nil && w.slot != nil {
		w.slot.free(true)
	}
	return conn, buffered, err
}
