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

const maxIDLen = 256

// Extras are a request's labels, named costs and id. Two with the same values are equal.
type Extras struct {
	// first are the labels whose names sort first, which need no allocation. Each that is
	// added here makes every Request and Result slower to copy. An unused one has no name.
	first [3]label
	rest  packed
}

type label struct{ name, value string }

// packed is either a mistake and its text, or entries in order of kind and name:
//
//	| kind | length of name: 2 bytes | length of value: 2 bytes | name | value |
type packed string

const (
	idKind byte = iota // it has no name
	labelKind
	costKind
	mistake
	entryHead = 5
)

// Empty reports whether x has no label, cost, id or mistake.
func (x *Extras) Empty() bool { return len(x.first[0].name)|len(x.rest) == 0 }

// Valid reports whether every label and cost was.
func (x *Extras) Valid() bool { return x.rest == "" || x.rest[0] != mistake }

// Err returns the first mistake of Extras that are not Valid.
func (x *Extras) Err() error { return errors.New(string(x.rest[1:])) }

// Size bounds the bytes of x's values.
func (x *Extras) Size() int {
	return len(x.first[0].value) + len(x.first[1].value) + len(x.first[2].value) + len(x.rest)
}

// Clone returns x with no reference to its caller's text.
func (x *Extras) Clone() Extras {
	clone := *x
	for i, l := range x.first {
		clone.first[i] = label{strings.Clone(l.name), strings.Clone(l.value)}
	}
	return clone
}

// SetLabel sets a label.
func (x *Extras) SetLabel(name, value string) {
	if len(value) > table.MaxKeyLen {
		x.mistaken("the label %.60q has %d bytes: the most is %d", name, len(value), table.MaxKeyLen)
	}
	for i := 0; i < len(x.first) && name != "" && len(name) <= table.MaxKeyLen; i++ {
		switch l := &x.first[i]; {
		case l.name == "" || l.name == name:
			*l = label{name, value}
			return
		case name < l.name: // it takes this place, and the one that had it moves on
			*l, name, value = label{name, value}, l.name, l.value
		}
	}
	most := MaxLabels
	for _, l := range x.first {
		most -= min(len(l.name), 1)
	}
	x.pack(labelKind, name, value, most)
}

// SetCost sets a named cost.
func (x *Extras) SetCost(name string, n int64) {
	if n < 0 {
		x.mistaken("the cost %.60q is %d", name, n)
	}
	var value [8]byte
	binary.LittleEndian.PutUint64(value[:], uint64(n))
	x.pack(costKind, name, view.String(value[:]), maxCosts)
}

// SetID sets the id.
func (x *Extras) SetID(id string) {
	if id == "" || len(id) > maxIDLen {
		x.mistaken("the id %.60q has %d bytes: want 1 to %d", id, len(id), maxIDLen)
	}
	x.pack(idKind, "", id, 1)
}

// HasID reports whether there is an id.
func (x *Extras) HasID() bool { return x.rest != "" && x.rest[0] == idKind }

// ID returns the id, or "".
func (x *Extras) ID() string {
	if !x.HasID() {
		return ""
	}
	_, _, id, _ := x.rest.cut()
	return id
}

func (x *Extras) mistaken(format, name string, more ...any) {
	if x.Valid() {
		// The copy keeps the caller's name off the heap.
		name := strings.Clone(name[:min(len(name), 256)])
		x.rest = packed(string(mistake) + fmt.Sprintf(format, append([]any{name}, more...)...))
	}
}

// pack sets an entry of x.rest, which has room for the most of that kind.
func (x *Extras) pack(kind byte, name, value string, most int) {
	if !x.Valid() || len(name) > table.MaxKeyLen {
		x.mistaken("the name %.60q has %d bytes: the most is %d", name, len(name), table.MaxKeyLen)
		return
	}
	from, to, others := 0, 0, 0 // x.rest[from:to] is replaced
	for rest := x.rest; rest != ""; {
		k, n, _, after := rest.cut()
		rest = after
		if k < kind || k == kind && n <= name {
			to = len(x.rest) - len(rest)
		}
		if k < kind || k == kind && n < name {
			from = to
		}
		if k == kind && n != name {
			others++
		}
	}
	switch {
	case others == most && kind == labelKind:
		x.mistaken("%.60q is one too many: a request has at most %d labels", name, MaxLabels)
	case others == most:
		x.mistaken("%.60q is one too many: a request has at most %d named costs", name, maxCosts)
	default:
		b := make([]byte, 0, from+entryHead+len(name)+len(value)+len(x.rest)-to)
		b = append(b, x.rest[:from]...)
		b = append(b, kind, byte(len(name)), byte(len(name)>>8), byte(len(value)), byte(len(value)>>8))
		b = append(b, name...)
		b = append(b, value...)
		x.rest = packed(view.String(append(b, x.rest[to:]...)))
	}
}

func (p packed) cut() (kind byte, name, value string, rest packed) {
	middle := entryHead + int(p[1]) + int(p[2])<<8
	end := middle + int(p[3]) + int(p[4])<<8
	return p[0], string(p[entryHead:middle]), string(p[middle:end]), p[end:]
}

// find looks up a name that is not empty.
func (x *Extras) find(kind byte, name string) (string, bool) {
	for i := 0; kind == labelKind && i < len(x.first); i++ {
		if x.first[i].name == name {
			return x.first[i].value, true
		}
	}
	for p := x.rest; p != ""; {
		k, n, value, rest := p.cut()
		if k == kind && n == name {
			return value, true
		}
		p = rest
	}
	return "", false
}

// Label returns a label's value, or "".
func (x *Extras) Label(name string) string {
	value, _ := x.find(labelKind, name)
	return value
}

// HasLabel reports whether a label is set, even to "".
func (x *Extras) HasLabel(name string) bool {
	_, ok := x.find(labelKind, name)
	return ok
}

// Cost returns a named cost, or 0.
func (x *Extras) Cost(name string) int64 {
	if value, ok := x.find(costKind, name); ok {
		return int64(binary.LittleEndian.Uint64([]byte(value)))
	}
	return 0
}
