package weirredis

import (
	"context"
	"errors"

	"github.com/weir/weir/engine"
)

// guard is a part of a script that decides whether main.lua runs, and notes that it has. Its keys
// and arguments come last, and it takes them off before any other part looks.
//
// Its reply starts with a byte. If that is ran, the reply of main.lua follows.
type guard struct {
	part       parts // 0 if the script has no guard
	keys, args []any
}

const ran = 0

var guardNames = map[parts]string{withID: "id", withGrant: "grant"}

// guardOf returns the guard of call's script on l, where tag lives.
func (s *Store) guardOf(call *engine.Call, tag string, l *lane, hasRecord bool) guard {
	if call.ID != "" {
		return s.idGuard(call, tag, l, hasRecord)
	}
	if call.Grant != nil {
		return s.grantGuard(call, tag, l, hasRecord)
	}
	return guard{}
}

// runGuarded is run for a script with a guard, which needs no checks. If main.lua has not run, it
// returns the guard's first byte and the rest of its reply.
func (s *Store) runGuarded(ctx context.Context, o op, call *engine.Call, tag string, checks []engine.Check) (verdict byte, rest string, err error) {
	reply, err := s.replyTo(ctx, o, call, tag, checks)
	switch {
	case err != nil:
		return 0, "", err
	case reply == "":
		return 0, "", errors.New("the reply is empty")
	case reply[0] != ran:
		return reply[0], reply[1:], nil
	}
	return ran, "", readReply(o, checks, reply[1:])
}

// flags packs each into a byte.
func flags(all ...bool) []byte {
	packed := make([]byte, len(all))
	for i, set := range all {
		if set {
			packed[i] = 1
		}
	}
	return packed
}
