// Package safe writes users' text so that a terminal shows it and never obeys it.
package safe

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Text returns s itself if it is printable, and otherwise s as a quoted Go
// string. Text that starts with a quote is quoted too, so that two different
// strings never look the same.
func Text(s string) string {
	if s == "" || s[0] == '"' {
		return strconv.Quote(s)
	}
	return Message(s)
}

// Message quotes s only if it is not printable.
func Message(s string) string {
	if !utf8.ValidString(s) || strings.ContainsFunc(s, unprintable) {
		return strconv.Quote(s)
	}
	return s
}

func unprintable(r rune) bool { return !strconv.IsPrint(r) }

// Excerpt quotes the start of s, for a message.
func Excerpt(s string) string {
	const most = 60
	if len(s) > most {
		return strconv.Quote(s[:most]) + "..."
	}
	return strconv.Quote(s)
}
