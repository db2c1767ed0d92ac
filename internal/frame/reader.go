package frame

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/cespare/xxhash/v2"
)

func (f Format) versionOf(prefix []byte) uint32 {
	return binary.LittleEndian.Uint32(prefix[len(f.Magic):])
}

// checkPrefix comes before the checksum, since a newer format may have another.
func (f Format) checkPrefix(prefix []byte) error {
	switch v := f.versionOf(prefix); {
	case string(prefix[:len(f.Magic)]) != f.Magic:
		return Damaged("it does not start as a weir %s does", f.Name)
	case v > f.Version:
		return fmt.Errorf("the file has format %d, which is newer than the format %d that this weir reads", v, f.Version)
	case v == 0:
		return Damaged("there is no format %d", v)
	}
	return nil
}

// ReadAll returns what it has read of from. It stops at once if that is no such file.
func (f Format) ReadAll(from io.Reader) ([]byte, error) {
	prefix, err := io.ReadAll(io.LimitReader(from, prefixSize))
	if err != nil || len(prefix) < prefixSize {
		return prefix, err
	}
	if err := f.checkPrefix(prefix); err != nil {
		return prefix, err
	}
	return io.ReadAll(io.MultiReader(bytes.NewReader(prefix), from))
}

// Reader keeps its first error, after which every Number that it reads is 0. It allocates for
// what it has read, never for what a length announces.
type Reader struct {
	Version uint32 // of the file's format

	file   *io.SectionReader
	from   *bufio.Reader
	window []byte // the unread end of from's buffer
	err    error
}

// NewReader returns a Reader of a file's records, once all of it has matched its checksum.
func (f Format) NewReader(from io.ReaderAt, size int64) (*Reader, error) {
	body := size - prefixSize - ChecksumSize
	if body < 0 {
		return nil, Damaged("it has only %d bytes", size)
	}
	file := io.NewSectionReader(from, 0, size)
	sum := xxhash.New()
	var prefix [prefixSize]byte
	if _, err := io.ReadFull(io.TeeReader(file, sum), prefix[:]); err != nil {
		return nil, err
	}
	if err := f.checkPrefix(prefix[:]); err != nil {
		return nil, err
	}
	if _, err := io.CopyN(sum, file, body); err != nil {
		return nil, err
	}
	var want [ChecksumSize]byte
	if _, err := io.ReadFull(file, want[:]); err != nil {
		return nil, err
	}
	if binary.LittleEndian.Uint64(want[:]) != sum.Sum64() {
		return nil, Damaged("its checksum does not match, so it was cut short or altered")
	}
	records := io.NewSectionReader(from, prefixSize, body)
	return &Reader{Version: f.versionOf(prefix[:]), file: records, from: bufio.NewReaderSize(records, int(min(body, bufferSize)))}, nil
}

// Left returns how many bytes of records have not been read.
func (r *Reader) Left() int64 {
	at, _ := r.file.Seek(0, io.SeekCurrent) // asking for the place cannot fail
	return r.file.Size() - at + int64(len(r.window))
}

// Err returns the first error.
func (r *Reader) Err() error { return r.err }

// Fail records err, unless there is an earlier one.
func (r *Reader) Fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// Close comes after the End tag, and returns the first error.
func (r *Reader) Close() error {
	r.fill(1)
	if len(r.window) > 0 {
		r.Fail(Damaged("there are bytes after the end marker"))
	}
	return r.err
}

// fill makes the window n bytes or more, unless the records end first.
func (r *Reader) fill(n int) {
	if len(r.window) >= n {
		return
	}
	_, _ = r.from.Discard(r.from.Buffered() - len(r.window)) // buffered bytes cannot fail
	var err error
	r.window, err = r.from.Peek(r.from.Size())
	if err != nil && !errors.Is(err, io.EOF) {
		r.Fail(err)
	}
}

// Unsigned reads a varint.
func (r *Reader) Unsigned() uint64 {
	if len(r.window) < binary.MaxVarintLen64 {
		r.fill(binary.MaxVarintLen64)
	}
	n, size := binary.Uvarint(r.window)
	if size <= 0 {
		r.Fail(Damaged("a number is cut short or too large"))
		return 0
	}
	r.window = r.window[size:]
	return n
}

// Signed reads a zigzag varint.
func (r *Reader) Signed() int64 {
	n := r.Unsigned()
	return int64(n>>1) ^ -int64(n&1)
}

// Number reads one in a range. what names it in an error.
func (r *Reader) Number(what string, least, most int) int {
	n := r.Unsigned()
	if n < uint64(least) || n > uint64(most) {
		r.Fail(Damaged("%s is %d, not from %d to %d", what, n, least, most))
	}
	if r.err != nil {
		return 0
	}
	return int(n)
}

// Take returns up to MaxText bytes, which last until the next read.
func (r *Reader) Take(n int) []byte {
	r.fill(n)
	if len(r.window) < n {
		r.Fail(Damaged("the records are cut short"))
		return nil
	}
	b := r.window[:n]
	r.window = r.window[n:]
	return b
}

// Tag reads the start of a record, or returns End after an error.
func (r *Reader) Tag() byte {
	if b := r.Take(1); r.err == nil {
		return b[0]
	}
	return End
}

// Bytes reads a text, which lasts until the next read.
func (r *Reader) Bytes() []byte { return r.Take(r.Number("a length", 0, MaxText)) }

// Text reads one.
func (r *Reader) Text() string { return string(r.Bytes()) }
