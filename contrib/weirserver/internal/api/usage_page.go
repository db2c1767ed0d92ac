package api

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir/engine"
)

// maxPageBytes ends a page of long names early. Twice as much is held while a page is read.
const maxPageBytes = 12 << 20

// position is where a key comes in the order of pages. It is a hash of the key alone, so it is the
// same on every replica and whatever the usage, and is short however long the key is.
type position [16]byte

func positionOf(e *engine.Entry) position {
	var room [256]byte
	text := room[:0]
	add := func(s string) { text = append(binary.AppendUvarint(text, uint64(len(s))), s...) }
	add(strings.ToLower(e.Name))
	add(e.Tenant)
	add(e.Subject)
	for _, label := range slices.Sorted(maps.Keys(e.Labels)) {
		add(label)
		add(e.Labels[label])
	}
	sum := sha256.Sum256(text)
	return position(sum[:])
}

func (p position) compare(other position) int { return bytes.Compare(p[:], other[:]) }

func parseCursor(text string) (position, error) {
	raw, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(raw) != len(position{}) {
		return position{}, errors.New("is not one that a page has given")
	}
	return position(raw), nil
}

type row struct {
	at    position
	entry *engine.Entry
}

// size is about the memory that r keeps.
func (r row) size() int {
	n := 200 + len(r.entry.Tenant) + len(r.entry.Subject)
	for _, value := range r.entry.Labels {
		n += 350 + len(value)
	}
	return n
}

// page has the entries from one position up to the next page's. The engine lists in no order, so
// each page takes one pass over the whole list.
type page struct {
	rows  []row
	bytes int
	next  *position // nil if no entry has been left for a later page
}

func readPage(list entries, from position, size int) (*page, error) {
	p := new(page)
	for entry, err := range list {
		if err != nil {
			return nil, err
		}
		at := positionOf(&entry)
		if at.compare(from) < 0 || p.next != nil && at.compare(*p.next) >= 0 {
			continue
		}
		kept := entry // only this copy is on the heap
		r := row{at, &kept}
		p.rows = append(p.rows, r)
		p.bytes += r.size()
		if len(p.rows) > 2*size || p.bytes > 2*maxPageBytes {
			p.trim(size)
		}
	}
	p.trim(size)
	return p, nil
}

// trim keeps the first rows. Those of one key, such as its present and its parked usage, stay together.
func (p *page) trim(size int) {
	slices.SortFunc(p.rows, func(a, b row) int { return a.at.compare(b.at) })
	p.bytes = 0
	for i, r := range p.rows {
		if (i >= size || p.bytes >= maxPageBytes) && r.at != p.rows[i-1].at {
			p.next = &r.at
			p.rows = slices.Delete(p.rows, i, len(p.rows))
			return
		}
		p.bytes += r.size()
	}
}

func (p *page) entries(yield func(engine.Entry, error) bool) {
	for _, r := range p.rows {
		if !yield(*r.entry, nil) {
			return
		}
	}
}

// cursor is empty for the last page.
func (p *page) cursor() string {
	if p.next == nil {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(p.next[:])
}
