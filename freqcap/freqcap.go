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
	Per time.Duration // whole seconds, up to 366 days; 0 is for as long as the item exists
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
// Filter and Capped take no lock and allocate nothing. The calls that change a user briefly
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
	c.users.filter(view.Key(&user, c.text), candidates, ok)
}

// Capped appends the items whose own caps the user has reached, in no order, for an index to
// exclude with all that is below them.
func (c *Capper[K]) Capped(user K, dst []uint64) []uint64 {
	return c.users.capped(view.Key(&user, c.text), dst)
}

// Take counts an impression on id and all above it, if none of them is capped. An unknown id
// never passes.
func (c *Capper[K]) Take(user K, id uint64) (Impression, bool) {
	return c.users.take(view.Key(&user, c.text), id)
}

// Undo takes back an impression from Take or Record, when its bid was lost. Call it once: it
// cannot tell apart a user's impressions on one item within one second.
func (c *Capper[K]) Undo(user K, i Impression) { c.users.undo(view.Key(&user, c.text), i) }

// Record counts an impression that was shown already, here or elsewhere, even past a cap and in
// any order. An unknown id, a time that is zero or over a day ahead, or too long a user matches
// weir.ErrInvalid, and a Capper or user with no room weir.ErrTableFull.
func (c *Capper[K]) Record(user K, i Impression) error {
	if err := c.users.record(view.Key(&user, c.text), i); err != nil {
		return fmt.Errorf("freqcap: %w", err)
	}
	return nil
}

// Update replaces the catalogue, under traffic. The new caps apply to the impressions still
// held, which count for their items' present ancestors. Those on an item that is gone count for
// nothing, not even for its ancestors or if it comes back: to pause an item, leave it listed.
// After an error nothing has changed.
func (c *Capper[K]) Update(items []Item) error {
	if err := c.users.update(items); err != nil {
		return fmt.Errorf("freqcap: %w", err)
	}
	return nil
}

// Forget drops a user's impressions.
func (c *Capper[K]) Forget(user K) { c.users.forget(view.Key(&user, c.text)) }

// Len returns the number of users held, idle ones included.
func (c *Capper[K]) Len() int { return c.users.bound.Len() }

// Sweep drops what no longer counts, and gives its memory back. Take and Record do the same a
// piece at a time, so Sweep is needed only if they have stopped.
func (c *Capper[K]) Sweep() { c.users.table.Sweep() }
