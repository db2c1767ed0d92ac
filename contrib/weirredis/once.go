package weirredis

import "github.com/weir/weir/engine"

// token is a Call's Pending. All attempts at the call share it.
type token struct{}

// begin gives a call that charges or refunds its token, unless it has one.
func (s *Store) begin(call *engine.Call) {
	switch call.Op {
	case engine.OpTake, engine.OpDraw, engine.OpCharge, engine.OpSettle, engine.OpFinish:
		if call.Pending == nil {
			call.Pending = new(token)
		}
	}
}
