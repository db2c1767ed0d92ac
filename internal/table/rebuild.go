package table

import "github.com/weir/weir/internal/view"

// Rebuild replaces an array of a locked shard by one with these contents. Callers keep
// using its keys meanwhile.
func (a *Array) Rebuild(c Contents, width int) { a.rebuild(c, width, 0) }

func (a *Array) rebuild(c Contents, width, extra int) *Array {
	next := a.shard.newArray(a.class, c, width, a.live+extra)
	// Set before any head says Moved, so that callers can always follow.
	a.next.Store(next)
	for s := range a.Slots() {
		a.Contents.Move(s)
	}
	a.shard.publish(a.class, next)
	return next
}

// Successor returns a new slot for s's key, in the array that replaces its own.
func (s Slot) Successor() Slot {
	from, to := s.Array, s.Array.next.Load()
	at := to.vacancy(from.shard.table.secret.rehash(from, s.at))
	if from.class == long {
		to.putKey(at, Key{data: view.String(from.longKey(s.at)), last: from.words[s.at-1]})
	} else {
		for i := 1; i <= int(from.keyWords); i++ {
			to.words[at-i] = from.words[s.at-i]
		}
	}
	to.taken++
	to.live++
	return Slot{Array: to, at: at}
}

// Tidy rebuilds an array of a locked shard if that would give much memory back.
func (a *Array) Tidy() {
	switch slots, _ := sizeFor(a.live, int(a.stride)); {
	case a.live == 0:
		a.shard.publish(a.class, nil)
	case a.live*4 < a.taken*3 || uint64(slots)*4 < a.slots*3 || a.litter > (len(a.words)+a.used)/8:
		a.Rebuild(a.Contents.Next())
	}
}
