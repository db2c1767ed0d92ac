// Package nearest suggests the name that a mistyped one was meant to be.
package nearest

import (
	"strconv"
	"strings"
)

// maxCompared bounds the bytes of a name that count, and so the work.
const maxCompared = 64

// Name returns the name that is fewest edits from got, in any letter case, and how many.
// Ties go to the first.
func Name(got string, names []string) (best string, edits int) {
	for i, name := range names {
		if d := distance(fold(got), fold(name)); i == 0 || d < edits {
			best, edits = name, d
		}
	}
	return best, edits
}

// Hint returns the end of an error about got, or "" if there are no names.
func Hint(got string, names []string) string {
	if len(names) == 0 {
		return ""
	}
	best, _ := Name(got, names)
	return "; did you mean " + strconv.Quote(best) + "?"
}

func fold(s string) string { return strings.ToLower(s[:min(len(s), maxCompared)]) }

// distance counts the bytes to insert, delete or replace.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
