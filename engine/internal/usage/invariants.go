//go:build weirinvariants

package usage

import (
	"fmt"

	"github.com/weir/weir/internal/state"
)

// checkFound panics unless r is what a lookup could have found. It needs no lock.
func (r *record) checkFound() {
	if r.layout == nil {
		return
	}
	named := layoutsOf(r.slot.Array).layout(tagOf(r.header))
	r.require(named == nil || named == r.layout, "its header names another layout")
	r.require(r.header&left == 0, "it has been left behind")
	r.require(r.layout.Size <= len(r.words), "its layout does not fit")
	r.require((r.layout.Terms != nil) == (r.layout.Group.Prefix == ""), "only a tenant's own record has terms")
}

// checkInvariants panics unless r is whole. It needs the shard's lock.
func (r *record) checkInvariants() {
	r.checkFound()
	if r.layout == nil {
		return
	}
	at := 1
	for i := range r.layout.Columns {
		c := &r.layout.Columns[i]
		w := r.word(c)
		r.require(c.At == at, "its words overlap")
		r.require(c.Ledger.Group == r.layout.Group, "a ledger is of another group")
		r.require(r.layout.Find(c.Ledger) == c, "a ledger has two words")
		r.require(w.Seen != state.Moved && w.Seen != state.Empty, "a word is neither live nor dropped")
		r.require(r.alive() || !w.Live(), "it is dead, with a live word")
		at += int(c.Meter.Width)
	}
}

func (r *record) require(ok bool, fault string) {
	if !ok {
		panic(fmt.Sprintf("weir: a record with the header %#x is broken: %s", r.header, fault))
	}
}
