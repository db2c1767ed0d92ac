// Package pry reaches into a Limiter or an Engine, so that the product needs no hooks for
// its checks. It panics if a field has been renamed.
package pry

import (
	"reflect"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/table"
)

// Field returns the address of the field at the end of path.
func Field[T any](root any, path ...string) *T {
	return addressOf[T](follow(reflect.ValueOf(root), path...))
}

func follow(v reflect.Value, path ...string) reflect.Value {
	for _, name := range path {
		v = reflect.Indirect(v).FieldByName(name)
	}
	return v
}

func addressOf[T any](v reflect.Value) *T {
	return reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Interface().(*T)
}

// Pin fixes l's secret, so that Shard knows where its short keys go.
func Pin(l *weir.Limiter[string]) {
	*Field[uint64](l, "shards", "table", "secret", "start") = 0x243f6a8885a308d3
	*Field[uint64](l, "shards", "table", "secret", "factor") = 0xa4093822299f31d1
}

// Enlarge makes l treat every array as too large for the cache. Allow then reads
// the clock before the head.
func Enlarge(l *weir.Limiter[string]) { EnlargeTable(Table(l)) }

// EnlargeTable is Enlarge for any table.
func EnlargeTable(t *table.Table) { *Field[int](t, "cachedBytes") = 0 }

// Table returns l's table.
func Table(l *weir.Limiter[string]) *table.Table { return *Field[*table.Table](l, "shards", "table") }

// SetPiece sets how many slots a call sweeps or moves.
func SetPiece(t *table.Table, slots int) {
	*Field[int](t, "piece"), *Field[int](t, "small") = slots, 2*slots
}

// Shards returns a function that gives a key's shard in a pinned Limiter.
func Shards() func(key string) uint8 {
	l, err := weir.New[string](weir.FixedWindow(1, time.Second))
	if err != nil {
		panic(err)
	}
	Pin(l)
	t := Table(l)
	return func(key string) uint8 {
		k := t.Key(key)
		return uint8(*Field[uint64](&k, "route"))
	}
}

// Tables returns the tables of an Engine.
func Tables(e any) [2]*table.Table {
	return [...]*table.Table{*Field[*table.Table](e, "records", "tenants"), *Field[*table.Table](e, "records", "others")}
}

// OneShard puts all of a new Engine's keys in one shard, also those that it has hashed already.
// The Engine must have been built with sched.Weak.
func OneShard(e any) {
	for _, t := range Tables(e) {
		*Field[uint64](t, "shardMask") = 0
	}
	for _, group := range follow(reflect.ValueOf(e), "catalog", "groups", "m").Seq2() {
		if k := *addressOf[*table.Key](follow(group, "p", "Single")); k != nil {
			*Field[uint64](k, "route") &^= table.Shards - 1
		}
	}
}

// UnclaimedSlots returns how many in-flight slots an Engine's resets have dropped, and no Finish
// has claimed. The Engine must have been built with sched.MapOf.
func UnclaimedSlots(e any) (slots int64) {
	entries := follow(reflect.ValueOf(e), "records", "resets", "entries", "v")
	if entries.IsNil() {
		return 0
	}
	for _, pair := range follow(entries, "pairs").Seq2() {
		slots += follow(pair, "value", "held").Int()
	}
	return slots
}

// KeyCounts returns how many keys each ledger of an Engine counts, by its ID. The Engine
// must have been built with sched.Weak for its weak pointers.
func KeyCounts(e any) map[string]int {
	counts := map[string]int{}
	for id, ledger := range follow(reflect.ValueOf(e), "catalog", "ledgers", "m").Seq2() {
		counts[id.String()] = addressOf[table.Bound](follow(ledger, "p", "Keys")).Len()
	}
	return counts
}
