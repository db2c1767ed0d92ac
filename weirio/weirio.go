// Package weirio limits readers and writers, at one unit of a limiter for each byte.
//
// A call may be of any size, under any algorithm, and follows changes of the limit. Any
// number of readers and writers may share a key. Once the context ends, or a wait would
// outlast its deadline, calls fail as [weir.Limiter.Wait] does. The context does not
// interrupt the reader or writer underneath.
package weirio

import (
	"context"
	"errors"
	"io"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/sleep"
)

// NewReader returns a reader that charges key for the bytes that it reads from r. A Read
// takes at most the limit's Burst from r, and then waits for what it got, so an idle
// reader holds no units. If that wait fails, the bytes are charged all the same, and
// returned with the error.
func NewReader[K weir.Key](ctx context.Context, r io.Reader, l *weir.Limiter[K], key K) io.Reader {
	return &reader[K]{meter[K]{ctx, l, key}, r}
}

// NewWriter returns a writer that charges key for the bytes that it writes to w. A Write
// goes out in pieces of at most the limit's Burst, and waits before each. What w does not
// take is refunded, as by [weir.Limiter.Settle].
func NewWriter[K weir.Key](ctx context.Context, w io.Writer, l *weir.Limiter[K], key K) io.Writer {
	return &writer[K]{meter[K]{ctx, l, key}, w}
}

type reader[K weir.Key] struct {
	meter[K]
	r io.Reader
}

func (r *reader[K]) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil || len(p) == 0 {
		return 0, err
	}
	// Take nothing from r that is sure to end in an error.
	if err := r.cannotWait(r.limiter.Peek(r.key, 1)); err != nil {
		return 0, err
	}
	n, err := r.r.Read(p[:r.piece(len(p))])
	for owed := n; owed > 0; {
		paid, _, waitErr := r.take(owed)
		if waitErr != nil {
			_ = r.limiter.Charge(r.key, int64(owed)) // it fails only if the wait did for the same cause
			return n, waitErr
		}
		owed -= paid
	}
	return n, err
}

type writer[K weir.Key] struct {
	meter[K]
	w io.Writer
}

func (w *writer[K]) Write(p []byte) (written int, err error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	if len(p) == 0 {
		return w.w.Write(p)
	}
	for written < len(p) && err == nil {
		size, grant, waitErr := w.take(len(p) - written)
		if waitErr != nil {
			return written, waitErr
		}
		var n int
		n, err = w.w.Write(p[written : written+size])
		if n < size {
			_ = w.limiter.Settle(w.key, &grant, int64(n)) // a refund cannot fail
			if err == nil {
				err = io.ErrShortWrite
			}
		}
		written += n
	}
	return written, err
}

type meter[K weir.Key] struct {
	ctx     context.Context
	limiter *weir.Limiter[K]
	key     K
}

// piece returns how many of n bytes to ask for at once, which is at least one.
func (m *meter[K]) piece(n int) int {
	// What a window has left is lost if it is not spent, so a piece is what there is.
	most := m.limiter.Peek(m.key, 0).Remaining
	if limit := m.limiter.Limit(); limit.Algorithm() == "token-bucket" || limit.Algorithm() == "leaky-bucket" {
		most = max(most, limit.Burst()/8) // a bucket's units trickle back, and pieces must not
	}
	return int(min(int64(n), max(most, 1)))
}

// take waits for a piece of n bytes, and returns its size.
func (m *meter[K]) take(n int) (int, weir.Decision, error) {
	for {
		size := m.piece(n)
		d, err := m.limiter.Wait(m.ctx, m.key, int64(size))
		switch {
		case err == nil || m.ctx.Err() != nil:
			return size, d, err
		case errors.Is(err, weir.ErrTooCostly) && size > 1:
			continue // the limit has shrunk
		case m.limiter.Limit().Algorithm() != "leaky-bucket":
			return 0, d, err
		}
		// A full queue is no reason to break a stream.
		d = m.limiter.Peek(m.key, int64(size))
		err = m.cannotWait(d)
		if err == nil {
			err = sleep.For(m.ctx, d.RetryAfter)
		}
		if err != nil {
			return 0, d, err
		}
	}
}

// cannotWait returns an error if d is a denial that cannot be waited out.
func (m *meter[K]) cannotWait(d weir.Decision) error {
	if !errors.Is(d.Err(), weir.ErrLimited) || d.RetryAfter == weir.Never {
		return d.Err()
	}
	if left := sleep.Left(m.ctx); d.RetryAfter > left {
		return sleep.TooLate(weir.ErrLimited, d.RetryAfter, left)
	}
	return nil
}
