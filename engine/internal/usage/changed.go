package usage

import (
	"maps"
	"strings"
	"sync"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
)

// Records can track what has changed, for a journal. Whoever changes a word marks its record
// afterwards: see table.TakeMarks. Time passing is no change, since saved usage ages as live usage does.
//
// A mark is on a slot, and a word can leave its slot: a move takes it to another, and a sweep or
// a reshape takes its column away. Those make their change first, and then look for the mark. The
// caller marks first, and then looks whether the word is still there. So at least one of them sees
// the other, and marks the new slot, or notes the word by name.
//
// A charge skips the second look for a column that has gone. That happens only once the charge
// has stopped counting, or by a call that leaves a mark of its own.

const (
	// maxNoteBytes bounds the notes, for when nobody takes them.
	maxNoteBytes = 64 << 20
	noteBytes    = 64 // besides its text
)

// tracker holds the changes that have no slot to be marked on.
type tracker struct {
	wake func()

	mu sync.Mutex // comes after a shard's lock
	notes
	// converted has the tenants that Changes has told of, and whose words MarkConverted has yet to mark.
	converted map[string]bool

	walking sync.Mutex // is held while those are marked, and comes before a shard's lock
}

type notes struct {
	words map[wordName]plan.Column // that have lost their column
	// tenants have new terms. One is true if that converts its words that are Apart.
	tenants map[string]bool
	bytes   int
}

type wordName struct {
	ledger *plan.Ledger
	key    string // with its group's prefix
}

// Track makes new Records track their changes. wake is called after a change, unless it has been called
// since the last Changes began. It must be quick, and must not use the Records.
func (u *Records) Track(wake func()) {
	u.tracker = &tracker{wake: wake, converted: map[string]bool{}}
	u.tenants.KeepMarks(wake)
	u.others.KeepMarks(wake)
}

// StopNotes gives up the memory of tracking that can grow. Changes is incomplete afterwards.
func (u *Records) StopNotes() {
	u.tracker.mu.Lock()
	defer u.tracker.mu.Unlock()
	u.tracker.notes = notes{bytes: maxNoteBytes}
}

// note calls add under the lock, unless the notes are full.
func (t *tracker) note(text string, add func()) {
	defer t.wake()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bytes >= maxNoteBytes {
		return
	}
	if t.words == nil {
		t.words = map[wordName]plan.Column{}
		t.tenants = map[string]bool{}
	}
	t.bytes += noteBytes + len(text)
	add()
}

func (t *tracker) noteWord(c *plan.Column, key string) {
	if c.Meter.Limit.Holds() {
		return
	}
	name := wordName{c.Ledger, strings.Clone(key)} // a copy, since key may be on the caller's stack
	t.note(name.key, func() { t.words[name] = *c })
}

func (t *tracker) noteTenant(tenant string, converts bool) {
	if t == nil {
		return
	}
	id := strings.Clone(tenant)
	t.note(id, func() { t.tenants[id] = t.tenants[id] || converts })
}

func (t *tracker) noteConverted(tenant string) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.converted[tenant] = true
}

func (t *tracker) take() notes {
	t.mu.Lock()
	defer t.mu.Unlock()
	taken := t.notes
	t.notes = notes{}
	for id, converts := range taken.tenants {
		if converts {
			t.converted[id] = true
		}
	}
	return taken
}

// TenantChanged has a tenant's terms saved again.
func (u *Records) TenantChanged(tenant string) { u.tracker.noteTenant(tenant, false) }

// noteReloaded follows a Reload's change to a tenant's terms. What is saved of those stays the same,
// unless the policy's entry for a tenant that was set or deleted has changed.
func (u *Records) noteReloaded(tenant string, old, next *plan.Terms) {
	wasSaved := old.Origin == plan.BySetTenant || old.Listing != nil
	if wasSaved && (old.Origin != next.Origin || (old.Listing == nil) != (next.Listing == nil)) {
		u.TenantChanged(tenant)
	}
}

// markCharged marks the records of the words that c has loaded and charged. look marks the others.
func (u *Records) markCharged(c *Call, checks []Check) {
	var marked *plan.Group
	for i := range checks {
		k := &checks[i]
		if k.Ledger.Group == marked || !k.Charged || k.Holds || !k.word.Live() {
			continue
		}
		if k.word.Mark() {
			marked = k.Ledger.Group
		} else {
			u.markStep(&c.Caller, k.Step)
		}
	}
}

// markStep follows any change to who's word for a step. It needs no lock.
func (u *Records) markStep(who *Caller, s *plan.Step) {
	if u.tracker == nil || s.Holds {
		return
	}
	var room KeyRoom
	defer u.Free(&room)
	text := who.Tenant
	t := u.tenants
	if g := s.Ledger.Group; g.Prefix != "" {
		text = u.keyText(&room, g, who)
		t = u.others
	}
	key := t.Key(text)
	var r record
	for marked := (table.Slot{}); r.find(t, key) && r.layout.Find(s.Ledger) != nil; marked = r.slot {
		if r.slot.Same(marked) {
			return
		}
		r.slot.Mark()
	}
	u.tracker.noteWord(s.Column, text)
}

// mark marks a record. It needs the shard's lock.
func (u *Records) mark(r *record) {
	if u.tracker != nil {
		r.slot.Mark()
	}
}

// markIfConverted marks a record whose tenant has changed its terms since the last Reload. It may have
// been saved as converted, even if it now seems to have missed nothing. It needs the shard's lock.
func (u *Records) markIfConverted(r *record, tenant string) {
	if u.tracker == nil || !r.layout.Group.Apart || !u.anyChanges.Load() {
		return
	}
	if _, changed := u.changes.Load(u.tenantID(tenant)); changed {
		r.slot.Mark()
	}
}

// passMarks follows a change to the record that had the layout old in the slot from. It is now as to
// says, or gone if that is not alive. It needs the shard's lock.
func (u *Records) passMarks(from table.Slot, old *plan.Layout, to *record) {
	if u.tracker == nil || !from.Marked() {
		return
	}
	if to.alive() {
		to.slot.Mark()
	}
	for i := range old.Columns {
		if c := &old.Columns[i]; to.column(c.Ledger) == nil {
			u.tracker.noteWord(c, string(from.AppendKey(nil)))
		}
	}
}

// Changes tells of the present state of the tenants, and then the words, that have changed since its
// last call. It reports false if there were too many to remember. Calls must not overlap.
//
// word is called as by Export, but also for a word with no usage. If one comes twice, the later holds.
func (u *Records) Changes(tenant func(string, *plan.Terms), word func(c *plan.Column, key []byte, usage []state.Entry)) (complete bool) {
	noted := u.tracker.take()
	for id := range noted.tenants {
		tenant(id, u.Terms(id))
	}
	var usage []state.Entry
	var key []byte
	var r record
	tell := func(c *plan.Column) {
		short := key[len(c.Ledger.Group.Prefix):]
		usage = usage[:0]
		if w := r.word(c); w.Live() {
			who, _ := Whose(c.Ledger.Group, short)
			c, usage = u.export(who.Tenant, w, c, usage)
		}
		word(c, short, usage)
	}
	tellMarked := func(s table.Slot) {
		r.open(s)
		if !r.alive() {
			return
		}
		key = s.AppendKey(key[:0])
		for i := range r.layout.Columns {
			tell(&r.layout.Columns[i])
		}
	}
	for shard := range table.Shards {
		u.tenants.TakeMarks(shard, tellMarked)
		u.others.TakeMarks(shard, tellMarked)
	}
	// Until a shard's turn, its marks could still become notes.
	late := u.tracker.takeWords(&noted)
	for name, old := range noted.words {
		t := u.tableOf(name.ledger.Group)
		k := t.Key(name.key)
		key = append(key[:0], name.key...)
		t.InShard(int(k.Shard()), func(*table.Shard) {
			r.find(t, k)
			if c := r.column(name.ledger); c != nil {
				tell(c)
			} else {
				word(&old, key[len(name.ledger.Group.Prefix):], nil)
			}
		})
	}
	return max(noted.bytes, late) < maxNoteBytes
}

// takeWords moves the words that have been noted since take to n. It returns the bytes that the notes had.
func (t *tracker) takeWords(n *notes) (bytes int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n.words == nil {
		n.words = map[wordName]plan.Column{}
	}
	maps.Copy(n.words, t.words)
	clear(t.words)
	return t.bytes
}

// MarkConverted marks the words that are converted by the new terms which Changes has told of. Saved
// under their old limits, those would drain at the old rate, or end with the old period.
//
// It visits every key, so it is no part of Changes, and may run beside it.
func (u *Records) MarkConverted() {
	u.tracker.walking.Lock()
	defer u.tracker.endWalk()
	u.markConverted()
}

// TryMarkConverted is MarkConverted, unless that is under way. What is left then causes a wake.
func (u *Records) TryMarkConverted() {
	if u.tracker.walking.TryLock() {
		defer u.tracker.endWalk()
		u.markConverted()
	}
}

func (t *tracker) endWalk() {
	t.walking.Unlock() // first, or a caller could add a tenant after the look below, and find it locked
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.converted) > 0 {
		t.wake()
	}
}

func (t *tracker) takeConverted() map[string]bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	taken := t.converted
	t.converted = map[string]bool{}
	return taken
}

func (u *Records) markConverted() {
	tenants := u.tracker.takeConverted()
	if len(tenants) == 0 {
		return
	}
	for sh := range u.others.EachShard {
		visit(sh, func(r *record, key []byte) {
			if who, _ := Whose(r.layout.Group, key); tenants[who.Tenant] {
				u.markIfConverted(r, who.Tenant)
			}
		})
	}
}

func (u *Records) tableOf(g *plan.Group) *table.Table {
	if g.Prefix == "" {
		return u.tenants
	}
	return u.others
}
