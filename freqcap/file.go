package freqcap

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/frame"
	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/internal/view"
)

// docs/ads.md gives the format.
const (
	magic   = "weircaps"
	version = 1

	tagItem = 'I'
	tagUser = 'U'
)

func format() frame.Format {
	return frame.Format{Name: "file of frequency caps", Magic: magic, Version: version}
}

var errNotEmpty = errors.New("ReadFrom needs a Capper with no users")

// keySize is the bytes of every user, or 0 for strings.
func (c *Capper[K]) keySize() int {
	if c.text {
		return 0
	}
	return int(reflect.TypeFor[K]().Size())
}

// WriteTo saves each user as it was at some moment during the call, and returns the bytes
// written. It does not save the catalogue. Other calls go on meanwhile, however slow w is.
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
	type listed struct {
		id     uint64
		number int // in the file
	}
	var items []listed // by number
	var slots []table.Slot
	var key []byte
	var r record
	for shard, inFile := 0, 0; shard < table.Shards; shard++ {
		// Keys and records never change, so only their heads need the lock.
		var c *catalogue
		u.table.InShard(shard, func(sh *table.Shard) {
			slots, c = slots[:0], u.catalogue.Load()
			for a := range sh.Arrays() {
				slots = slices.AppendSeq(slots, a.Slots())
			}
		})
		items = append(items, make([]listed, len(c.items)-len(items))...)
		for _, s := range slots {
			r = u.counting(r[:0], recordOf(s), c, base)
			if len(r) == 0 {
				continue
			}
			for _, stamp := range r {
				if l, id := &items[stamp.item()], c.items[stamp.item()].id; l.id != id {
					inFile++
					*l = listed{id, inFile}
					out.Tag(tagItem)
					out.Unsigned(id)
				}
			}
			key = s.AppendKey(key[:0])
			out.Tag(tagUser)
			out.Text(view.String(key))
			out.Number(len(r))
			previous := base
			for _, stamp := range r {
				out.Number(items[stamp.item()].number)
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

// ReadFrom loads what WriteTo saved into a Capper that has no users, and returns the bytes
// read. Give the Capper its catalogue first: impressions on other items are left out. It holds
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
	c := u.catalogue.Load()
	now := u.second(u.clock.Exact())
	var count int64
	var kept record
	var census table.Census
	err := u.parse(data, keySize, now, func(key []byte, r record) {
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
	u.table.Reserve(&census, u.Next)
	return u.parse(data, keySize, now, func(key []byte, r record) {
		k := u.table.Key(view.String(key))
		sh := u.table.Lock(k)
		defer sh.Unlock(k)
		u.add(sh, k, c, now, table.Unbounded, r...)
	})
}

// parse calls each with every user of a file. each must not keep its slices.
func (u *users) parse(data []byte, keySize int, now seconds, each func(key []byte, r record)) error {
	in, err := format().NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return err
	}
	size := in.Number("the size of a user", 0, 16)
	if size != keySize && in.Err() == nil {
		return fmt.Errorf("the file's users are of another type: they have %d bytes and this Capper's %d, where 0 is a string", size, keySize)
	}
	const farthest = 1 << 50 // keeps sums in range
	bounded := func(n int64) int64 { return min(max(n, -farthest), farthest) }
	base, c := bounded(in.Signed())-u.unixZero(), u.catalogue.Load()
	numbers := []number{0}
	var key []byte
	var r record
	for tag := in.Tag(); in.Err() == nil && tag != frame.End; tag = in.Tag() {
		switch tag {
		case tagItem:
			numbers = append(numbers, c.number(in.Unsigned()))
		case tagUser:
			length := in.Number("a user's length", keySize, cmp.Or(keySize, table.MaxKeyLen))
			key = append(key[:0], in.Take(length)...)
			r = r[:0]
			for at, left := base, in.Number("a count of impressions", 1, maxImpressions); left > 0 && in.Err() == nil; left-- {
				n := numbers[in.Number("an item's number", 0, len(numbers)-1)]
				step := in.Signed()
				at = bounded(at + bounded(step))
				if step < 0 && len(r) > 0 {
					in.Fail(frame.Damaged("a user's impressions are out of order"))
				}
				r = append(r, newStamp(seconds(min(max(at, 1), int64(now)+maxAhead)), n))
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
