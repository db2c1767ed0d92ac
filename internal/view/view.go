// Package view holds all of weir's use of package unsafe.
package view

import (
	"encoding/binary"
	"net/netip"
	"unsafe"
)

// Key returns the bytes of *k without copying them. Converting a key through
// an interface or a func value instead would move it to the heap. K must be a
// string type if text is set, and otherwise hold neither pointers nor padding.
// *k must not change while the result is in use.
func Key[K any](k *K, text bool) string {
	if unsafe.Sizeof(*k) == unsafe.Sizeof("") && text {
		return *(*string)(unsafe.Pointer(k))
	}
	return unsafe.String((*byte)(unsafe.Pointer(k)), unsafe.Sizeof(*k))
}

// MaxKeySize is the bytes of the largest key that is not a string.
const MaxKeySize = 32

// Room holds the bytes of a key that is an address.
type Room [16]byte

// IsAddr reports whether K is netip.Addr, which no other type of key equals in size. The
// compiler knows the answer, so asking costs nothing.
func IsAddr[K any](k *K) bool { return unsafe.Sizeof(*k) == unsafe.Sizeof(netip.Addr{}) }

// KeyIn is Key for any type of key. An address holds a pointer, so its 16-byte form is
// put in room. That form has no zone, and is the same for 1.2.3.4 and ::ffff:1.2.3.4.
func KeyIn[K any](k *K, text bool, room *Room) string {
	if IsAddr(k) {
		*room = (*netip.Addr)(unsafe.Pointer(k)).As16()
		return String(room[:])
	}
	return Key(k, text)
}

// KeySize returns the length of what KeyIn returns, or 0 for a string.
func KeySize[K any](text bool) int {
	var zero K
	return len(KeyIn(&zero, text, new(Room)))
}

// KeyOf returns the key for which KeyIn returned data. It does not keep data.
func KeyOf[K any](data []byte, text bool) (k K) {
	switch {
	case IsAddr(&k):
		*(*netip.Addr)(unsafe.Pointer(&k)) = netip.AddrFrom16(Room(data)).Unmap()
	case unsafe.Sizeof(k) == unsafe.Sizeof("") && text:
		*(*string)(unsafe.Pointer(&k)) = string(data)
	default:
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&k)), unsafe.Sizeof(k)), data)
	}
	return k
}

// Word returns the 8 bytes of s that end at i, for 8 <= i <= len(s). Checking that
// would cost several times the load, for each word of each key.
func Word(s string, i int) uint64 {
	return binary.LittleEndian.Uint64((*[8]byte)(unsafe.Add(unsafe.Pointer(unsafe.StringData(s)), i-8))[:])
}

// Bytes returns the memory of words, so that text can be kept among them.
func Bytes(words []uint64) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), len(words)*8)
}

// As returns the memory of words, as words of another type.
func As[T, From ~uint64](words []From) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(words))), len(words))
}

// String returns b without copying it, so that a key can be built on the stack. b
// must not change while the result is in use.
func String(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// After returns the n words after *head, which must be in the same slice. Carrying that
// slice about would push a table.Word out of the registers.
func After(head *uint64, n int) []uint64 { return unsafe.Slice(head, 1+n)[1:] }

// Stack returns a number that mostly differs between goroutines: where the caller's stack is.
func Stack() uint64 {
	var local byte
	return uint64(uintptr(unsafe.Pointer(&local)) >> 11)
}

// Index returns where in words p points, if it does. A lookup by key would cost far more.
func Index(words []uint64, p *uint64) (int, bool) {
	i := (uintptr(unsafe.Pointer(p)) - uintptr(unsafe.Pointer(unsafe.SliceData(words)))) / 8
	return int(i), i < uintptr(len(words))
}
