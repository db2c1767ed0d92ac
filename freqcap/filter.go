package freqcap

import (
	"slices"

	"github.com/weir/weir/internal/prefetch"
	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/internal/view"
)

// batchSize is how many candidates are looked up before any is judged.
const batchSize = 256

// filter looks candidates up while the user's slot, and then its record, are on their way from memory.
func (u *users) filter(user string, candidates []uint64, ok []bool) {
	ok = ok[:len(candidates)]
	if len(user) > table.MaxKeyLen {
		clear(ok)
		return
	}
	k := u.table.Key(user)
	if a := u.table.Array(k); a != nil && a.Large() {
		a.Prefetch(k)
	}
	var found [batchSize]label
	first := candidates[:min(len(candidates), batchSize)]
	half, early := len(first)/2, u.catalogue.Load()
	early.lookUp(first[:half], ok, found[:])
	r, held, c := u.read(k)
	if len(r) > 0 {
		prefetch.Lines(&view.As[uint64](r)[0], min(len(r)/8+2, 8))
	}
	if c != early {
		half = 0
	}
	now := u.second(u.clock.Exact())
	c.lookUp(first[half:], ok[half:], found[half:])

	r = u.retained(r, now)
	var room tallyRoom
	t, large := c.tally(r, now, &room)
	defer freeTally(large)
	for from := 0; from < len(candidates); from += batchSize {
		ids := candidates[from:min(from+batchSize, len(candidates))]
		if from > 0 {
			c.lookUp(ids, ok[from:], found[:])
		}
		if t.capped > 0 {
			t.exclude(c, ids, ok[from:], found[:len(ids)])
		}
		// This load comes after those of the labels. Before them, it could miss a change that
		// began in between.
		if version(c.begun.Load()) > c.version {
			t.correct(c, ids, ok[from:], found[:len(ids)])
		}
	}
	if u.lacksRoom(r, held, c, now) {
		for i, id := range candidates {
			ok[i] = ok[i] && !c.hasCaps(c.number(id))
		}
	}
}

// lookUp finds each id's latest label, and whether that says it is listed.
func (x *index) lookUp(ids []uint64, ok []bool, found []label) {
	ok, found = ok[:len(ids)], found[:len(ids)]
	// With copies, the compiler need not read these fields again after each atomic load.
	seed, shifts, entries := x.seed, x.shifts, x.entries
	for i, id := range ids {
		hash := mix(id, seed)
		e := &entries[shifted(hash, shifts[scale(hash, len(shifts))].Load(), len(entries))]
		l := e.label.Load()          // before the id: see occupy
		ok[i] = l&1 > e.id.Load()^id // listed, and the same id
		found[i] = label(l)
	}
}

// exclude clears ok for the ids that are blocked.
func (t *tally) exclude(c *catalogue, ids []uint64, ok []bool, found []label) {
	for i, l := range found {
		if t.suspect(l) && t.blocks(c, c.number(ids[i])) {
			ok[i] = false
		}
	}
}

// correct judges again the ids whose labels are of a later version than c.
func (t *tally) correct(c *catalogue, ids []uint64, ok []bool, found []label) {
	for i, l := range found {
		if versionOf(uint64(l)) > c.version {
			n, it := c.find(ids[i])
			ok[i] = it.listed() && !t.blocks(c, n)
		}
	}
}

// lacksRoom reports whether a user can be given no impression that counts.
func (u *users) lacksRoom(r record, held bool, c *catalogue, now seconds) bool {
	if !held {
		// Or callers that ask before they take would be shut out of a table of idle users for good.
		return u.bound.Full(0) && (!u.table.FindRoom() || u.bound.Full(0))
	}
	return len(r) >= maxImpressions && !slices.ContainsFunc(r, func(s stamp) bool { return !c.counts(s, now) })
}
