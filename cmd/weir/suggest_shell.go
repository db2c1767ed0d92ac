package main

import (
	"fmt"
	"strings"

	"github.com/weir/weir/cmd/weir/internal/safe"
)

// shellLine returns a line that a POSIX shell splits into these words and expands nothing
// in. A terminal obeys nothing in it.
func shellLine(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = shellWord(word)
	}
	return strings.Join(quoted, " ")
}

func shellWord(word string) string {
	switch {
	case word != "" && !strings.ContainsFunc(word, needsQuoting):
		return word
	case safe.Message(word) == word:
		return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	// Quotes are escaped by number too, so the word stays inert in a shell that lacks $'...'.
	var b strings.Builder
	for _, c := range []byte(word) {
		if needsQuoting(rune(c)) {
			fmt.Fprintf(&b, `\%03o`, c)
		} else {
			b.WriteByte(c)
		}
	}
	return "$'" + b.String() + "'"
}

func needsQuoting(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("_-./:", r)
}
