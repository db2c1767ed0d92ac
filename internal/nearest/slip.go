package nearest

import (
	"strings"
	"unicode/utf8"
)

// Slip reports whether got is want with a slip of the hand. The two differ, but only in letter
// case and at most one edit: a letter added, dropped or replaced, or two neighbours swapped.
// It does not allocate, and its time is linear.
func Slip(got, want string) bool {
	if got == want {
		return false
	}
	for got != "" || want != "" {
		g, gotRest := cutLetter(got)
		w, wantRest := cutLetter(want)
		if !strings.EqualFold(g, w) {
			return strings.EqualFold(gotRest, wantRest) || // replaced
				strings.EqualFold(gotRest, want) || // added
				strings.EqualFold(got, wantRest) || // dropped
				swapped(g, gotRest, w, wantRest)
		}
		got, want = gotRest, wantRest
	}
	return true
}

// swapped reports whether a+aRest is b+bRest with its first two letters swapped.
func swapped(a, aRest, b, bRest string) bool {
	a2, aRest := cutLetter(aRest)
	b2, bRest := cutLetter(bRest)
	return strings.EqualFold(a, b2) && strings.EqualFold(a2, b) && strings.EqualFold(aRest, bRest)
}

func cutLetter(s string) (first, rest string) {
	_, size := utf8.DecodeRuneInString(s)
	return s[:size], s[size:]
}
