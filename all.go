package weir

import (
	"iter"
	"math"

	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/internal/view"
)

// All yields each key that has usage once, in no order, with its balance: the whole units that
// it has left, or a negative number for a debt. A balance is from some moment during the loop,
// and a key that gets its first usage meanwhile may be missed. No lock is held while the loop's
// body runs, so the body may call l.
func (l *Limiter[K]) All() iter.Seq2[K, int64] {
	return func(yield func(K, int64) bool) {
		type row struct {
			key     K
			balance int64
		}
		var rows []row
		for shard := range l.shards.table.ShardCount() {
			rows = rows[:0]
			l.shards.eachUsed(shard, func(key []byte, meter *spec.Meter, usage []state.Entry) {
				rows = append(rows, row{view.KeyOf[K](key, l.text), balance(meter, usage)})
			})
			for _, r := range rows {
				if !yield(r.key, r.balance) {
					return
				}
			}
		}
	}
}

func balance(meter *spec.Meter, usage []state.Entry) int64 {
	if meter.Lifted {
		return math.MaxInt64
	}
	left := meter.Quota - state.Units(usage)
	if meter.Limit.N == 0 {
		return min(left, 0) // a bucket at rate 0 grants nothing, whatever its burst
	}
	return left
}

// eachUsed calls f, under a shard's lock, for each of its keys that has usage. f must not keep the slices.
func (s *shards) eachUsed(shard int, f func(key []byte, meter *spec.Meter, usage []state.Entry)) {
	var key []byte
	var usage []state.Entry
	s.table.InShard(shard, func(sh *table.Shard) {
		for a := range sh.Arrays() {
			meter := &a.Words().Meter
			for slot := range a.Slots() {
				w := slot.Word(meter)
				usage = w.Export(usage)
				if len(usage) > 0 {
					key = slot.AppendKey(key[:0])
					f(key, meter, usage)
				}
			}
		}
	})
}
