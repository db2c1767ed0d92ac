package policyfile

import "fmt"

// maxEntries keeps a tree under a gigabyte. An entry takes at most three nodes, of 160
// bytes each, and can be written in two bytes, so a bound on the text is not enough.
const maxEntries = 1_650_000

// checkEntries refuses text with too many keys, list items and comments. Package yaml
// cannot be asked how much it has built, so this goes by punctuation, beforehand. It does
// not know quotes, and so can only count too many.
func checkEntries(text []byte) error {
	entries := 0
	keyCounted := false // a bracket or comma has counted the next key
	inComments := false // comments with no entry between them are kept as one
	for i, c := range text {
		next := byte('\n')
		if i+1 < len(text) {
			next = text[i+1]
		}
		blank := next <= ' ' || next > '~' // some line breaks are not ASCII
		switch {
		case c == ',', c == '[' && next != ']', c == '{' && next != '}':
			keyCounted = true
			inComments = false
		case c == ':' && blank && keyCounted:
			keyCounted = false
			continue
		case c == '?', (c == ':' || c == '-') && blank:
			inComments = false
		case c == '#' && !inComments:
			inComments = true
		default:
			continue
		}
		entries++
		if entries > maxEntries {
			return OnLine(1+countNewlines(text[:i]), fmt.Errorf("there are more than %d keys, list items and comments: set more tenants from Go instead", maxEntries))
		}
	}
	return nil
}
