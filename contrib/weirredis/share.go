package weirredis

import (
	"bytes"
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"
)

// shared is one call of a script that stands for several, which spares the server most of their cost.
type shared struct {
	parts []once
	whole once
}

// share adds cmd to the call that has its script, op and time.
func share(calls []shared, cmd once) []shared {
	hash, _, packed := argsOf(cmd)
	for i := range calls {
		if h, _, p := argsOf(calls[i].parts[0]); h == hash && bytes.Equal(p.([]byte)[:headerSize], packed.([]byte)[:headerSize]) {
			calls[i].parts = append(calls[i].parts, cmd)
			return calls
		}
	}
	return append(calls, shared{parts: append(make([]once, 0, maxBatch), cmd)})
}

func argsOf(cmd once) (hash any, keys []any, packed any) {
	args := cmd.Args()
	return args[1], args[3 : len(args)-1], args[len(args)-1]
}

// join returns the command to send.
func (s *shared) join(ctx context.Context) once {
	if len(s.parts) == 1 {
		return s.parts[0]
	}
	args := append(make([]any, 0, 3+3*len(s.parts)), s.parts[0].Args()[:3]...)
	for _, cmd := range s.parts {
		_, keys, _ := argsOf(cmd)
		args = append(args, keys...)
	}
	args[2] = len(args) - 3
	for _, cmd := range s.parts {
		_, _, packed := argsOf(cmd)
		args = append(args, packed)
	}
	s.whole = newOnce(ctx, args)
	return s.whole
}

// divide gives each part the outcome that it would have had alone.
func (s *shared) divide() {
	if len(s.parts) == 1 {
		return
	}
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
