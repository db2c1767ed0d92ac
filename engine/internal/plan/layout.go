package plan

import (
	"slices"

	"github.com/weir/weir/internal/spec"
)

// Column says whose usage a word of a record is, and how it is counted.
type Column struct {
	Ledger *Ledger
	Meter  *spec.Meter
	At     int // the word's offset in a record, once the Column is in a Layout
}

// Layout lists the words of a record.
type Layout struct {
	Columns []Column
	Size    int // of a record, in words, with its header
	Group   *Group
	Terms   *Terms // set for a tenant's own record
	// Base is the layout that the policy asks for. The columns after Base's are parked.
	Base *Layout
}

func (l *Layout) init(g *Group) *Layout {
	*l = Layout{Size: 1, Group: g, Base: l}
	return l
}

func (l *Layout) add(c Column) {
	c.At = l.Size
	l.Columns = append(l.Columns, c)
	l.Size += int(c.Meter.Width)
}

// With returns l with some parked columns.
func (l *Layout) With(parked []Column) *Layout {
	if len(parked) == 0 {
		return l
	}
	with := *l
	with.Columns = slices.Clip(with.Columns)
	for _, c := range parked {
		with.add(c)
	}
	return &with
}

// Parked returns the columns that the policy does not ask for.
func (l *Layout) Parked() []Column { return l.Columns[len(l.Base.Columns):] }

// Find returns the column of a ledger, or nil.
func (l *Layout) Find(ledger *Ledger) *Column {
	for i := range l.Columns {
		if l.Columns[i].Ledger == ledger {
			return &l.Columns[i]
		}
	}
	return nil
}

// IsIn reports whether s's very Column is among columns. If not, one like it may still be.
func (s *Step) IsIn(columns []Column) bool {
	return uint(s.place) < uint(len(columns)) && &columns[s.place] == s.Column
}

// Same reports whether words mean the same under both lists of columns.
func Same(a, b []Column) bool {
	return slices.EqualFunc(a, b, func(a, b Column) bool { return a.Ledger == b.Ledger && a.Meter.Same(b.Meter) })
}
