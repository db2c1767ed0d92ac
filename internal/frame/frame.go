// Package frame is what weir's files share: 8 bytes of magic, a version, records of tags and
// varints, an end marker, and the XXH64 of all that.
package frame

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/cespare/xxhash/v2"
)

const (
	// End is the tag after the last record.
	End = 'E'
	// ChecksumSize is the bytes that end a file.
	ChecksumSize = 8
	// MaxText is the most bytes in a text.
	MaxText = 48 << 10

	prefixSize = 8 + 4
	bufferSize = 64 << 10
)

// Format is one kind of file, at its newest version.
type Format struct {
	Name, Magic string
	Version     uint32
}

// ErrDamaged is matched by the error for a file that no Writer could have made.
var ErrDamaged = errors.New("the file is damaged")

// Damaged returns an ErrDamaged with its cause.
func Damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// Writer encodes records in memory, so that they can be added under a lock. Only Spill and
// Close write.
type Writer struct {
	Buf     []byte
	Written int64
	to      io.Writer
	sum     *xxhash.Digest
}

// NewWriter starts a file.
func (f Format) NewWriter(to io.Writer) *Writer {
	return &Writer{Buf: binary.LittleEndian.AppendUint32([]byte(f.Magic), f.Version), to: to, sum: xxhash.New()}
}

// Tag starts a record.
func (w *Writer) Tag(tag byte) { w.Buf = append(w.Buf, tag) }

// Unsigned adds a varint.
func (w *Writer) Unsigned(n uint64) { w.Buf = binary.AppendUvarint(w.Buf, n) }

// Signed adds a zigzag varint.
func (w *Writer) Signed(n int64) { w.Buf = binary.AppendVarint(w.Buf, n) }

// Number adds one that is not negative.
func (w *Writer) Number(n int) { w.Unsigned(uint64(n)) }

// Text adds s after its length.
func (w *Writer) Text(s string) {
	w.Number(len(s))
	w.Buf = append(w.Buf, s...)
}

// Spill writes the records so far, if they are enough to be worth a write.
func (w *Writer) Spill() error {
	if len(w.Buf) < bufferSize {
		return nil
	}
	_, _ = w.sum.Write(w.Buf) // a hash cannot fail
	return w.write()
}

// Close ends the file.
func (w *Writer) Close() error {
	w.Tag(End)
	_, _ = w.sum.Write(w.Buf)
	w.Buf = binary.LittleEndian.AppendUint64(w.Buf, w.sum.Sum64())
	return w.write()
}

func (w *Writer) write() error {
	n, err := w.to.Write(w.Buf)
	if err == nil && n < len(w.Buf) {
		err = io.ErrShortWrite
	}
	w.Buf = w.Buf[:0]
	w.Written += int64(n)
	return err
}
