package plan

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/internal/view"
)

// The most labels and named costs of a request.
const (
	MaxLabels = 8
	maxCosts  = 4
)

// Extras are a request's labels and named costs, in one string so that it stays comparable.
// It is either a mistake and its text, or entries in order of kind and name:
//
//	| kind | length of name: 2 bytes | length of value: 2 bytes | name | value |
type Extras string

const (
	labelKind byte = iota
	costKind
	mistake
	entryHead = 5
)

// Valid reports whether every label and cost was.
func (x Extras) Valid() bool { return x == "" || x[0] != mistake }

// Err returns the first mistake of Extras that are not Valid.
func (x Extras) Err() error { return errors.New(string(x[1:])) }

// WithLabel sets a label.
func (x Extras) WithLabel(name, value string) Extras {
	if len(value) > table.MaxKeyLen {
		return x.mistaken("the label %.60q has %d bytes: the most is %d", name, len(value), table.MaxKeyLen)
	}
	return x.with(labelKind, name, value, MaxLabels, "labels")
}

// WithCost sets a named cost.
func (x Extras) WithCost(name string, n int64) Extras {
	if n < 0 {
		return x.mistaken("the cost %.60q is %d", name, n)
	}
	var value [8]byte
	binary.LittleEndian.PutUint64(value[:], uint64(n))
	return x.with(costKind, name, view.String(value[:]), maxCosts, "named costs")
}

func (x Extras) mistaken(format, name string, numbers ...any) Extras {
	if !x.Valid() {
		return x
	}
	// The copy keeps the caller's name off the heap.
	return Extras(string(mistake) + fmt.Sprintf(format, append([]any{strings.Clone(name[:min(len(name), 256)])}, numbers...)...))
}

func (x Extras) with(kind byte, name, value string, most int, what string) Extras {
	if !x.Valid() || len(name) > table.MaxKeyLen {
		return x.mistaken("the name %.60q has %d bytes: the most is %d", name, len(name), table.MaxKeyLen)
	}
	from, to, others := 0, 0, 0 // x[from:to] is replaced
	for rest := x; rest != ""; {
		k, n, _, after := rest.cut()
		rest = after
		if k < kind || k == kind && n <= name {
			to = len(x) - len(rest)
		}
		if k < kind || k == kind && n < name {
			from = to
		}
		if k == kind && n != name {
			others++
		}
	}
	if others == most {
		return x.mistaken("%.60q is one too many: a request has at most %d "+what, name, most)
	}
	b := make([]byte, 0, from+entryHead+len(name)+len(value)+len(x)-to)
	b = append(append(b, x[:from]...), kind, byte(len(name)), byte(len(name)>>8), byte(len(value)), byte(len(value)>>8))
	return Extras(view.String(append(append(append(b, name...), value...), x[to:]...)))
}

func (x Extras) cut() (kind byte, name, value string, rest Extras) {
	middle := entryHead + int(x[1]) + int(x[2])<<8
	end := middle + int(x[3]) + int(x[4])<<8
	return x[0], string(x[entryHead:middle]), string(x[middle:end]), x[end:]
}

func (x Extras) find(kind byte, name string) (string, bool) {
	for x != "" {
		k, n, value, rest := x.cut()
		if k == kind && n == name {
			return value, true
		}
		x = rest
	}
	return "", false
}

// Label returns a label's value, or "".
func (x Extras) Label(name string) string {
	value, _ := x.find(labelKind, name)
	return value
}

// Cost returns a named cost, or 0.
func (x Extras) Cost(name string) int64 {
	if value, ok := x.find(costKind, name); ok {
		return int64(binary.LittleEndian.Uint64([]byte(value)))
	}
	return 0
}
