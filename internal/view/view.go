// Package view holds all of weir's use of package unsafe.
package view

import (
	"encoding/binary"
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
