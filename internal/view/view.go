// Package view holds all of weir's use of package unsafe.
package view

import "unsafe"

// Key returns the bytes of *k without copying them. Converting a key through
// an interface or a func value instead would move it to the heap. K must be a
// string type if text is set, and otherwise hold neither pointers nor padding.
// The bytes must not be written.
func Key[K any](k *K, text bool) []byte {
	if unsafe.Sizeof(*k) == unsafe.Sizeof("") && text {
		s := *(*string)(unsafe.Pointer(k))
		return unsafe.Slice(unsafe.StringData(s), len(s))
	}
	return unsafe.Slice((*byte)(unsafe.Pointer(k)), unsafe.Sizeof(*k))
}
