// Package freqcap limits how often each user is shown an ad, at every level of a catalogue:
// creative, line item, campaign, advertiser.
//
// It keeps one record of impressions for each user, so checking hundreds of candidates is one
// lookup. It is exact, to the second: an impression may count up to a second too long, and
// never too short. It works within one process. Across machines, route each user to one
// server, or feed every server's Record from the stream of impressions.
package freqcap

import (
	"fmt"
	"reflect"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/view"
)

// Cap allows N impressions in any span of Per.
type Cap struct {
	N   int           // 1 to 1,000
	Per time.Duration // whole seconds, up to 366 days; 0 is for the item's lifetime
}

// Item is something that can be shown, or that others belong to. An impression counts for its
// item and for all those above it.
type Item struct {
	ID, Parent uint64 // ID is not 0; Parent is 0 at the top; up to 8 levels
	Caps       []Cap  // up to 4
}

// Impression is one showing of an item.
type Impression struct {
	ID uint64
	At time.Time
}

// Capper holds each user's impressions. It is safe for concurrent use. Users are compared
// whole, and are never evicted while they count; the price is that a new user is refused when
// it is full. A user holds at most 65,536 impressions, and a string may have 4,096 bytes.
//
// Filter, Capped and Count take no lock and allocate nothing. The calls that change a user briefly
// lock its shard, which is one of 128.
type Capper[K weir.Key] struct {
	users users
	text  bool // K is a string type
}

// New returns a Capper, or an error that says what is wrong with an item or an option.
func New[K weir.Key](items []Item, opts ...Option) (*Capper[K], error) {
	o, err := newOptions(opts)
	if err != nil {
		return nil, fmt.Errorf("freqcap: %w", err)
	}
	c := &Capper[K]{text: reflect.TypeFor[K]().Kind() == reflect.String}
	c.users.init(o)
	if err := c.Update(items); err != nil {
		return nil, err
	}
	return c, nil
}

// Filter sets ok[i] to whether Take would pass candidates[i]. It panics if ok is shorter than
// candidates. For a new user of a full Capper it looks for idle users, as Take would, under locks.
func (c *Capper[K]) Filter(user K, candidates []uint64, ok []bool) {
	if len(ok) < len(candidates) {
		panic("freqcap: ok is shorter than candidates")
	}
	c.users.filter(view.KeyIn(&user, c.text, new(view.Room)), candidates, ok)
}

// Capped appends the items whose own caps the user has reached, in no order, for an index to
// exclude with all that is below them.
func (c *Capper[K]) Capped(user K, dst []uint64) []uint64 {
	return c.users.capped(view.KeyIn(&user, c.text, new(view.Room)), dst)
}

// Count returns the user's impressions on id and the items below it in the last per, or at any
// time if per is 0. It sees only those that are kept: an impression is kept for the longest Per
// on its item or above it.
func (c *Capper[K]) Count(user K, id uint64, per time.Duration) int {
	return c.users.count(view.KeyIn(&user, c.text, new(view.Room)), id, per)
}

// Take counts an impression on id and all above it, if none of them is capped. An unknown or
// retired id never passes.
func (c *Capper[K]) Take(user K, id uint64) (Impression, bool) {
	return c.users.take(view.KeyIn(&user, c.text, new(view.Room)), id)
}

// Undo takes back an impression from Take or Record, when its bid was lost. Call it once: it
// cannot tell apart a user's impressions on one item within one second. i.At may be cut to
// whole seconds, as by time.Unix(i.At.Unix(), 0).
func (c *Capper[K]) Undo(user K, i Impression) {
	c.users.undo(view.KeyIn(&user, c.text, new(view.Room)), i)
}

// Record counts an impression that was shown already, here or elsewhere, even past a cap and in
// any order, and on a retired item too.
// An unknown id, a time that is zero or over a day ahead, or too long a user matches
// weir.ErrInvalid, and a Capper or user with no room weir.ErrTableFull.
func (c *Capper[K]) Record(user K, i Impression) error {
	if err := c.users.record(view.KeyIn(&user, c.text, new(view.Room)), i); err != nil {
		return fmt.Errorf("freqcap: %w", err)
	}
	return nil
}

// Update replaces the catalogue, under traffic. The new caps apply to the impressions still
// held, which count for their items' present ancestors. An item that is left out is retired,
// as by Retire. After an error nothing has changed.
func (c *Capper[K]) Update(items []Item) error {
	if err := c.users.update(items); err != nil {
		return fmt.Errorf("freqcap: %w", err)
	}
	return nil
}

// Put adds or changes items, as Update would, and leaves the others as they are. Other calls see
// all of it or none. On average its cost grows neither with the catalogue nor with the items below
// those given: now and then one call rebuilds the catalogue, which holds up no Filter or Take.
// After an error nothing has changed.
func (c *Capper[K]) Put(items ...Item) error {
	if err := c.users.put(items); err != nil {
		return fmt.Errorf("freqcap: %w", err)
	}
	return nil
}

// Retire ends items. They do not pass until they are listed again, and their impressions count for
// their ancestors until they expire. An id that is not listed is ignored. It is an error to leave
// a listed item without its parent, and after an error nothing has changed.
func (c *Capper[K]) Retire(ids ...uint64) error {
	if err := c.users.retire(ids); err != nil {
		return fmt.Errorf("freqcap: %w", err)
	}
	return nil
}

// Forget drops a user's impressions.
func (c *Capper[K]) Forget(user K) { c.users.forget(view.KeyIn(&user, c.text, new(view.Room))) }

// Len returns the number of users held, idle ones included.
func (c *Capper[K]) Len() int { return c.users.bound.Len() }

// Sweep drops the impressions and retired items that no longer count, and gives their memory back.
// The other calls do the same as they go, so Sweep is needed only if they have stopped.
func (c *Capper[K]) Sweep() { c.users.sweep() }
