package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/weir/weir/internal/frame"
)

// An entry of a journal is a header, and then a frame of the length that it gives. The header has
// a check of its own, or a damaged length would pass for an entry that was cut short.
const (
	lengthSize = 8
	headerSize = lengthSize + 4
)

func journalFormat() frame.Format {
	return frame.Format{Name: "journal", Magic: "weirjrnl", Version: 1}
}

func lengthCheck(length []byte) uint32 { return uint32(xxhash.Sum64(length[:lengthSize])) }

// encodeEntry returns an entry with these records, of the journal that follows a snapshot.
func encodeEntry(follows checksum, records []byte) []byte {
	out := bytes.NewBuffer(make([]byte, headerSize))
	w := journalFormat().NewWriter(out)
	w.Buf = append(w.Buf, follows[:]...)
	w.Buf = append(w.Buf, records...)
	_ = w.Close() // a Buffer cannot fail
	entry := out.Bytes()
	binary.LittleEndian.PutUint64(entry, uint64(len(entry)-headerSize))
	binary.LittleEndian.PutUint32(entry[lengthSize:], lengthCheck(entry))
	return entry
}

// readHeader returns the length in the header that data starts with, if it has a good one.
func readHeader(data []byte) (length uint64, ok bool) {
	if len(data) < headerSize || binary.LittleEndian.Uint32(data[lengthSize:]) != lengthCheck(data) {
		return 0, false
	}
	return binary.LittleEndian.Uint64(data), true
}

// entries are the whole ones of a journal.
type entries struct {
	frames  [][]byte // of those that have changes
	size    int      // of all
	follows checksum
	// next is set if the last entry names a snapshot, which has all that the journal has.
	next *checksum
}

// readEntries checks a journal, and leaves out a torn last entry. Each entry is synced before the
// next is written, so a crash can spoil no other.
func readEntries(data []byte) (all entries, err error) {
	for rest := data; len(rest) > 0; rest = data[all.size:] {
		length, ok := readHeader(rest)
		switch {
		case !ok && hasHeader(rest[1:]):
			return all, frame.Damaged("the entry at byte %d has a bad header", all.size)
		case !ok || length > uint64(len(rest)-headerSize):
			return all, nil
		}
		size := headerSize + int(length)
		in, follows, err := openEntry(rest[headerSize:size])
		if errors.Is(err, frame.ErrDamaged) && size == len(rest) {
			return all, nil
		}
		if err == nil {
			err = all.add(rest[headerSize:size], in, follows)
		}
		if err != nil {
			return all, fmt.Errorf("the entry at byte %d: %w", all.size, err)
		}
		all.size += size
	}
	return all, nil
}

func (all *entries) add(data []byte, in *frame.Reader, follows checksum) error {
	if all.size > 0 && follows != all.follows {
		return frame.Damaged("it follows another snapshot than the entries before it")
	}
	all.follows = follows
	all.next = nil
	switch tag := in.Tag(); tag {
	case tagSection:
		all.frames = append(all.frames, data)
	case tagNextSnapshot:
		all.next = new(checksum)
		copy(all.next[:], in.Take(len(all.next)))
	default:
		in.Fail(frame.Damaged("it starts with a record of type %q", tag))
	}
	return in.Err()
}

// openEntry checks an entry's frame, and returns a reader of its records.
func openEntry(data []byte) (in *frame.Reader, follows checksum, err error) {
	in, err = journalFormat().NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, follows, err
	}
	copy(follows[:], in.Take(len(follows)))
	return in, follows, in.Err()
}

// hasHeader reports whether an entry starts anywhere in data.
func hasHeader(data []byte) bool {
	magic := []byte(journalFormat().Magic)
	for len(data) > headerSize {
		at := bytes.Index(data[headerSize:], magic)
		if at < 0 {
			return false
		}
		if _, ok := readHeader(data[at:]); ok {
			return true
		}
		data = data[at+1:]
	}
	return false
}
