package pry

import (
	"maps"
	"reflect"

	"github.com/weir/weir/internal/state"
)

// Journal follows the changes to an Engine's words as its journal would, with no files.
type Journal struct {
	records reflect.Value
	// Units has those of each word with usage, by its ledger's ID, a space and its key.
	Units map[string]int64
}

// NewJournal needs an Engine that has no keys yet.
func NewJournal(e any) *Journal {
	field := follow(reflect.ValueOf(e), "records")
	j := &Journal{records: reflect.NewAt(field.Type().Elem(), field.UnsafePointer()), Units: map[string]int64{}}
	j.records.Interface().(interface{ Track(wake func()) }).Track(func() {})
	return j
}

// Append brings Units up to date with what is marked.
func (j *Journal) Append() {
	changes := j.records.MethodByName("Changes")
	skip := reflect.MakeFunc(changes.Type().In(0), func([]reflect.Value) []reflect.Value { return nil })
	changes.Call([]reflect.Value{skip, setter(changes.Type().In(1), j.Units)})
	maps.DeleteFunc(j.Units, func(_ string, units int64) bool { return units == 0 })
}

// Snapshot returns what Units should be.
func (j *Journal) Snapshot() map[string]int64 {
	units, export := map[string]int64{}, j.records.MethodByName("Export")
	export.Call([]reflect.Value{setter(export.Type().In(0), units), reflect.ValueOf(func() error { return nil })})
	return units
}

// setter returns a func(column, key, usage) that sets the word's units.
func setter(of reflect.Type, units map[string]int64) reflect.Value {
	return reflect.MakeFunc(of, func(in []reflect.Value) []reflect.Value {
		units[follow(in[0], "Ledger", "ID").String()+" "+string(in[1].Bytes())] = state.Units(in[2].Interface().([]state.Entry))
		return nil
	})
}
