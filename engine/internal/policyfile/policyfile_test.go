package policyfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parse(t *testing.T, text string) Value {
	t.Helper()
	v, err := Parse([]byte(text))
	require.NoError(t, err)
	return v
}

func TestSyntaxErrorsNameTheirLine(t *testing.T) {
	block := "top:\n" + strings.Repeat("  a: 1\n", 30) // line 32 is next
	for _, c := range []struct {
		text  string
		line  int
		cause string
	}{
		// For these, package yaml gives the line on which the block began, or none.
		{block + " b: 1\n" + block, 32, "expected key"},
		{block + "  b: *none\n" + block, 32, "unknown anchor"},
		{block + "  b: \x01\n" + block, 32, "control characters"},
		{block + "\tb: 1\n" + block, 32, "indent with spaces"},

		{block + "  b: [/users/[id]]\n" + block, 32, "in quotes"},
		{block + "  b: [/search?q=x]\n" + block, 32, "in quotes"},
		{block + "  b: [*.php]\n" + block, 32, "in quotes"},
		{"// a note\n{\n\"a\": 1,\n\"b\": 2}", 1, "JSON has no comments"},
		{"{\n// a note\n\"a\": 1,\n\"b\": 2}", 2, "JSON has no comments"},
	} {
		_, err := Parse([]byte(c.text))
		assert.ErrorContains(t, err, fmt.Sprintf("line %d: ", c.line))
		assert.ErrorContains(t, err, c.cause)
	}
}

// Stored policies may have this, though YAML forbids it and version 4 of package yaml refuses it.
func TestBracesMayBeIndentedTooLittle(t *testing.T) {
	v := parse(t, "free:\n  - name: a\n    when: {\n  model: large}\n").Find([]string{"free", "0", "when", "model"})
	text, err := Text(v)
	require.NoError(t, err)
	assert.Equal(t, "large", text)
}

func TestFindStopsAtTheLastValueThatExists(t *testing.T) {
	for _, text := range []string{"a:\n  b:\n  - x\n  - y\n", "{\"a\": {\n\"b\": [\n\"x\",\n\"y\"]}}"} {
		top := parse(t, text)
		assert.EqualError(t, top.Find([]string{"a", "b", "1"}).Mistake("no"), "line 4: a.b.1: no")
		assert.EqualError(t, top.Find([]string{"a", "b", "2", "c"}).Mistake("no"), "line 2: a.b: no")
	}
}

func TestOwnKeysWinOverMergedOnes(t *testing.T) {
	v := parse(t, "a: &a {x: a, y: a}\nb: &b {y: b, z: b}\nc: {<<: [*a, *b], x: c}").Find([]string{"c"})
	got, err := MapOf(Text)(v)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"x": "c", "y": "a", "z": "b"}, got)
}

func TestReadSuggestsOnlyANearField(t *testing.T) {
	fields := []Field{Into("limit", new(string), Text), Into("shadow", new(bool), Boolean)}
	assert.EqualError(t, parse(t, "limt: 1").Read(fields...), `line 1: limt: unknown field: want limit or shadow; did you mean "limit"?`)
	assert.EqualError(t, parse(t, "zone: 1").Read(fields...), "line 1: zone: unknown field: want limit or shadow")
}
