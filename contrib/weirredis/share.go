package weirredis

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// shared is one call of a script that stands for several, which spares the server most of their cost.
type shared struct {
	parts  []once
	whole  once
	record *sharedRecord
}

// sharedRecord is the one record of a shared call. It is a list, with a reply for each part.
type sharedRecord struct {
	key               any
	seated            atomic.Int32 // the parts that have yet to get their replies
	recorded, inDoubt atomic.Bool
}

// seat is a script's place in a shared call, from 1.
type seat struct {
	record *sharedRecord
	index  byte
}

// noSeat keeps a script out of shared calls once its caller has left, who could not know where to void it.
var noSeat = new(seat)

// number is 0 for a script that has a record of its own.
func (s *seat) number() byte {
	if s == nil {
		return 0
	}
	return s.index
}

// leave notes that a part has its reply. After the last, the record is due to be acknowledged.
func (r *sharedRecord) leave(recorded, inDoubt bool) (due, anyInDoubt bool) {
	if recorded {
		r.recorded.Store(true)
	}
	if inDoubt {
		r.inDoubt.Store(true)
	}
	return r.seated.Add(-1) == 0 && r.recorded.Load(), r.inDoubt.Load()
}

// share adds cmd to the call that has its script, op and time, unless its caller has left.
func share(calls []shared, cmd once) []shared {
	hash, _, record, packed := argsOf(cmd)
	i := slices.IndexFunc(calls, func(call shared) bool {
		h, _, _, p := argsOf(call.parts[0])
		return h == hash && bytes.Equal(p.([]byte)[:headerSize], packed.([]byte)[:headerSize])
	})
	var call shared
	if i >= 0 {
		call = calls[i]
	} else {
		call = shared{parts: make([]once, 0, maxBatch), record: &sharedRecord{key: record.(string) + "+"}}
	}
	if !cmd.script.seat.CompareAndSwap(nil, &seat{call.record, byte(len(call.parts) + 1)}) {
		cmd.SetErr(errUnsent)
		return calls
	}
	call.record.seated.Add(1)
	call.parts = append(call.parts, cmd)
	if i < 0 {
		return append(calls, call)
	}
	calls[i] = call
	return calls
}

func argsOf(cmd once) (hash any, keys []any, record, packed any) {
	args := cmd.Args()
	return args[1], args[3 : len(args)-2], args[len(args)-2], args[len(args)-1]
}

// join returns the command to send. An empty last argument marks it as shared.
func (s *shared) join(ctx context.Context) once {
	args := append(make([]any, 0, 5+3*len(s.parts)), s.parts[0].Args()[:3]...)
	for _, cmd := range s.parts {
		_, keys, _, _ := argsOf(cmd)
		args = append(args, keys...)
	}
	args = append(args, s.record.key)
	args[2] = len(args) - 3
	for _, cmd := range s.parts {
		_, _, _, packed := argsOf(cmd)
		args = append(args, packed)
	}
	s.whole = newOnce(ctx, append(args, ""), nil)
	return s.whole
}

// divide gives each part the outcome that it would have had alone.
func (s *shared) divide() {
	replies, err := s.whole.Slice()
	if err == nil && len(replies) != len(s.parts) {
		err = fmt.Errorf("%d requests got %d replies", len(s.parts), len(replies))
	}
	for i, cmd := range s.parts {
		if err != nil {
			cmd.SetErr(err)
		} else if raised, ok := replies[i].([]any); ok {
			cmd.SetErr(scriptError(fmt.Sprint(raised...)))
		} else {
			cmd.SetVal(replies[i])
		}
	}
}

// scriptError is what one request raised in a shared call. It is a reply, as any redis.Error is.
type scriptError string

var _ redis.Error = scriptError("")

func (e scriptError) Error() string { return string(e) }

func (scriptError) RedisError() {}
