package freqcap

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/frame"
	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/internal/view"
)

// docs/internals/ads.md gives the format.
const (
	magic  = "weircaps"
	newest = 2

	tagItem = 'I'
	tagUser = 'U'
)

func format() frame.Format {
	return frame.Format{Name: "file of frequency caps", Magic: magic, Version: newest}
}

var errNotEmpty = errors.New("ReadFrom needs a Capper with no users")

// keySize is the bytes of every user, or 0 for strings.
func (c *Capper[K]) keySize() int { return view.KeySize[K](c.text) }

// WriteTo saves each user as it was at some moment during the call, and returns the bytes
// written. Of the catalogue it saves only what those impressions need if their items are not
// listed at ReadFrom. Other calls go on meanwhile, however slow w is.
func (c *Capper[K]) WriteTo(w io.Writer) (int64, error) {
	out := format().NewWriter(w)
	out.Number(c.keySize())
	if err := c.users.save(out); err != nil {
		return out.Written, fmt.Errorf("freqcap: %w", err)
	}
	return out.Written, nil
}

func (u *users) save(out *frame.Writer) error {
	base := u.second(u.clock.Exact())
	out.Signed(u.unixZero() + int64(base))
	inFile := map[uint64]int{}
	var slots []table.Slot
	var key []byte
	var r record
	var codes []int
	for shard := range table.Shards {
		// Keys and records never change, so only their heads need the lock.
		var c *catalogue
		u.table.InShard(shard, func(sh *table.Shard) {
			slots = slotsOf(slots[:0], sh)
			c = u.catalogue.Load()
		})
		for _, s := range slots {
			r = u.counting(r[:0], recordOf(s), c, base)
			if len(r) == 0 {
				continue
			}
			codes = codes[:0]
			for _, stamp := range r {
				code := 2 * saveItem(out, c, stamp.item(), base, inFile)
				if stamp&onTheSecond != 0 {
					code++
				}
				codes = append(codes, code)
			}
			key = s.AppendKey(key[:0])
			out.Tag(tagUser)
			out.Text(view.String(key))
			out.Number(len(r))
			previous := base
			for i, stamp := range r {
				out.Number(codes[i])
				out.Signed(int64(stamp.at()) - int64(previous))
				previous = stamp.at()
			}
			if err := out.Spill(); err != nil {
				return err
			}
		}
	}
	return out.Close()
}

// saveItem returns the number of an item in the file. If it has none yet, it writes the item,
// after those above it.
func saveItem(out *frame.Writer, c *catalogue, n number, base seconds, inFile map[uint64]int) int {
	it := c.item(n)
	if saved, ok := inFile[it.id]; ok || n == 0 {
		return saved
	}
	parent := saveItem(out, c, it.parent, base, inFile)
	out.Tag(tagItem)
	out.Unsigned(it.id)
	out.Number(parent)
	out.Unsigned(uint64(it.longest))
	out.Unsigned(uint64(base - min(cmp.Or(it.left, base), base)))
	inFile[it.id] = len(inFile) + 1
	return len(inFile)
}

// ReadFrom loads what WriteTo saved into a Capper that has no users, and returns the bytes
// read. Items that the catalogue lacks are as if retired, until they are listed. It holds
// the file in memory and checks all of it, so after an error nothing is loaded. A file with more
// users that count than WithMaxUsers allows matches weir.ErrTableFull.
func (c *Capper[K]) ReadFrom(r io.Reader) (int64, error) {
	if c.Len() > 0 {
		return 0, fmt.Errorf("freqcap: %w", errNotEmpty)
	}
	data, err := format().ReadAll(r)
	if err == nil {
		err = c.users.load(data, c.keySize())
	}
	if err != nil {
		return int64(len(data)), fmt.Errorf("freqcap: %w", err)
	}
	return int64(len(data)), nil
}

func (u *users) load(data []byte, keySize int) error {
	// The numbers that the file is read with must last.
	u.updating.Lock()
	defer u.updating.Unlock()
	if u.bound.Len() > 0 {
		return errNotEmpty
	}
	now := u.second(u.clock.Exact())
	// The file's items go into a copy, so that an error leaves none behind.
	e := u.editor
	e.byID = maps.Clone(e.byID)
	e.free = slices.Clone(e.free)
	items := e.copyItems()
	numberOf := func(it item) number {
		if n := e.byID[it.id]; n != 0 || it.id == 0 {
			return n
		}
		n := e.numberOf(it.id)
		items = append(items, make([]item, int(e.last)+1-len(items))...)
		items[n] = it
		return n
	}
	if err := u.parse(data, keySize, now, numberOf, func([]byte, record) {}); err != nil {
		return err
	}
	if len(e.byID) > len(u.editor.byID) {
		e.build(items, 0)
	}
	c := e.latest

	var count int64
	var kept record
	var census table.Census
	err := u.parse(data, keySize, now, numberOf, func(key []byte, r record) {
		kept = u.counting(kept[:0], r, c, now)
		if len(kept) > 0 {
			census.Count(u.table.Key(view.String(key)), len(kept)+spareFor(kept))
			count++
		}
	})
	if err != nil {
		return err
	}
	if count > u.bound.Max() {
		return fmt.Errorf("the file has %d users, and the most is %d: %w", count, u.bound.Max(), weir.ErrTableFull)
	}
	u.editor = e
	u.publish()
	u.table.Reserve(&census, u.Next)
	return u.parse(data, keySize, now, numberOf, func(key []byte, r record) {
		k := u.table.Key(view.String(key))
		sh := u.table.Lock(k)
		defer sh.Unlock(k)
		u.add(sh, k, c, now, table.Unbounded, r...)
	})
}

// parse calls each with every user of a file. each must not keep its slices. numberOf is given
// each item as it would be if absent.
func (u *users) parse(data []byte, keySize int, now seconds, numberOf func(item) number, each func(key []byte, r record)) error {
	in, err := format().NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return err
	}
	size := in.Number("the size of a user", 0, view.MaxKeySize)
	if size != keySize && in.Err() == nil {
		return fmt.Errorf("the file's users are of another type: they have %d bytes and this Capper's %d, where 0 is a string", size, keySize)
	}
	const farthest = 1 << 50 // keeps sums in range
	bounded := func(n int64) int64 { return min(max(n, -farthest), farthest) }
	base := bounded(in.Signed()) - u.unixZero()
	numbers := []number{0}
	var key []byte
	var r record
	for tag := in.Tag(); in.Err() == nil && tag != frame.End; tag = in.Tag() {
		switch tag {
		case tagItem:
			// Format 1 does not say how long an item's impressions count.
			it := item{id: in.Unsigned(), longest: forever, left: now}
			if in.Version > 1 {
				it.parent = numbers[in.Number("a parent's number", 0, len(numbers)-1)]
				it.longest = seconds(min(in.Unsigned(), forever))
				if ago := int64(min(in.Unsigned(), farthest)); ago > 0 {
					it.left = seconds(min(max(base-ago, 1), int64(now)))
				}
			}
			numbers = append(numbers, numberOf(it))
		case tagUser:
			length := in.Number("a user's length", keySize, cmp.Or(keySize, table.MaxKeyLen))
			key = append(key[:0], in.Take(length)...)
			r = r[:0]
			for at, left := base, in.Number("a count of impressions", 1, maxImpressions); left > 0 && in.Err() == nil; left-- {
				n, flag := readItemOf(in, numbers)
				step := in.Signed()
				at = bounded(at + bounded(step))
				if step < 0 && len(r) > 0 {
					in.Fail(frame.Damaged("a user's impressions are out of order"))
				}
				r = append(r, newStamp(seconds(min(max(at, 1), int64(now)+maxAhead)), n)|flag)
			}
			if in.Err() == nil {
				each(key, r)
			}
		default:
			in.Fail(frame.Damaged("a record of type %q is unknown", tag))
		}
	}
	return in.Close()
}

// readItemOf reads an impression's item, and onTheSecond if it has that.
func readItemOf(in *frame.Reader, numbers []number) (number, stamp) {
	if in.Version == 1 {
		return numbers[in.Number("an item's number", 0, len(numbers)-1)], 0
	}
	code := in.Number("an item's code", 0, 2*len(numbers)-1)
	return numbers[code/2], stamp(code%2) * onTheSecond
}
