package weir

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
)

const maxKeyLen = table.MaxKeyLen

// shards routes keys, as bytes, to their states in the sharded table, and turns
// the table's outcomes into Decisions. It is the part of a limiter that does not
// depend on the key's type.
type shards struct {
	table         *table.Table
	clock         *clock.Source
	allowWhenFull bool

	limit    atomic.Pointer[Limit]
	changing sync.Mutex // orders the changes of limit
}

func (s *shards) init(limit Limit, cfg config) error {
	s.clock, s.allowWhenFull = clock.New(cfg.clock), cfg.allowWhenFull
	rule, err := limit.spec.Rule(s.clock.Origin())
	if err != nil {
		return fmt.Errorf("weir: %w", err)
	}
	s.table = table.New(table.Config{Rule: rule, Clock: s.clock, MaxKeys: cfg.maxKeys})
	s.limit.Store(&limit)
	return nil
}

func (s *shards) passes(status state.Status) bool {
	return status == state.Granted || status == state.Full && s.allowWhenFull
}

func (s *shards) allowN(key string, n int64) bool {
	if n < 0 || len(key) > maxKeyLen {
		return false
	}
	out, _ := s.table.Do(s.table.Key(key), state.Op{Cost: n, Brief: true})
	return s.passes(out.Status)
}

func (s *shards) decide(key string, op state.Op) Decision {
	if len(key) > maxKeyLen {
		return Decision{status: state.Invalid, RetryAfter: Never}
	}
	k := s.table.Key(key)
	if op.Cost < 0 {
		balance, _ := s.table.Do(k, state.Op{Mode: state.Peek})
		return Decision{
			status: state.Invalid, RetryAfter: Never,
			Remaining: balance.Remaining, ResetAfter: time.Duration(balance.ResetAfter),
		}
	}
	out, receipt := s.table.Do(k, op)
	if out.Status == state.Full && s.allowWhenFull {
		return Decision{Allowed: true}
	}
	granted := out.Status == state.Granted
	return Decision{
		Allowed:    granted,
		Remaining:  out.Remaining,
		RetryAfter: time.Duration(out.RetryAfter),
		ResetAfter: time.Duration(out.ResetAfter),
		Delay:      time.Duration(receipt.Delay),
		status:     out.Status,
		open:       granted && op.Mode == state.Take,
		charged:    op.Cost,
		receipt:    receipt,
	}
}

func (s *shards) reserve(key string, n int64, maxWait time.Duration) Decision {
	return s.decide(key, state.Op{Cost: n, MaxWait: int64(max(maxWait, 0))})
}

func (s *shards) reset(key string) {
	if len(key) <= maxKeyLen {
		s.table.Delete(s.table.Key(key))
	}
}
