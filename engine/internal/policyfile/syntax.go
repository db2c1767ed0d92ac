// Package policyfile turns YAML or JSON text into a tree of values that know their lines.
package policyfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strconv"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// jsonNullTag sets JSON's null apart from a YAML value that was left out.
const jsonNullTag = "!json-null"

var (
	jsonOpening = regexp.MustCompile(`^\s*(\{\s*"|(\{\s*)?/[/*])`)
	yamlVersion = regexp.MustCompile(`^%YAML[ \t]+1\.[12][ \t]*([ \t]#|\r|\n|$)`)
	yamlPrefix  = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	oddRoute    = regexp.MustCompile(`/[\w:]*[[?]|\*[./*]`)
)

// Parse returns the root of data's tree, which is safe to walk.
func Parse(data []byte) (Value, error) {
	root, err := parseDocument(data)
	if err != nil {
		return Value{}, err
	}
	return Value{node: root, Line: root.Line}, checkTree(root)
}

// OnLine says where cause is.
func OnLine(line int, cause error) error { return fmt.Errorf("line %d: %w", line, cause) }

// parseDocument returns the root of the only document in data.
func parseDocument(data []byte) (*yaml.Node, error) {
	text, _, err := transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator), data)
	if err != nil {
		return nil, OnLine(1+countNewlines(text), errors.New("the text is not valid UTF-8: save it as UTF-8"))
	}
	if err := checkEntries(text); err != nil {
		return nil, err
	}
	// YAML parsers refuse some JSON, such as surrogate pairs and long keys.
	if json.Valid(text) {
		r := jsonReader{Decoder: json.NewDecoder(bytes.NewReader(text)), text: text, line: 1}
		r.UseNumber()
		return r.node()
	}
	hideVersion(text)
	lines := &lineFeeder{rest: text}
	docs, err := yamlDocuments(lines)
	switch {
	case err != nil:
		return nil, syntaxMistake(text, len(text)-len(lines.rest), err)
	case len(docs) == 0:
		return nil, OnLine(1, errors.New("the policy is empty: it needs at least one plan"))
	case len(docs) > 1:
		return nil, OnLine(docs[1].Line, errors.New("a second YAML document starts here: a policy is one document"))
	}
	return docs[0].Content[0], nil
}

// hideVersion turns a %YAML directive into a comment, so that no line moves. Package yaml
// refuses 1.2, which differs from 1.1 in the types that it guesses, and a policy uses none.
func hideVersion(text []byte) {
	for line := range bytes.Lines(text) {
		if yamlVersion.Match(line) {
			line[0] = '#'
		}
		if rest := bytes.TrimSpace(line); len(rest) > 0 && rest[0] != '#' && rest[0] != '%' {
			return
		}
	}
}

func countNewlines(text []byte) int { return bytes.Count(text, []byte{'\n'}) }

// yamlDocuments reads up to two documents that are not empty.
func yamlDocuments(r io.Reader) (docs []*yaml.Node, err error) {
	for d := yaml.NewDecoder(r); len(docs) < 2; {
		doc := new(yaml.Node)
		err := d.Decode(doc)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		if root := doc.Content[0]; !isNullNode(root) || root.Value != "" {
			docs = append(docs, doc)
		}
	}
	return docs, nil
}

// lineFeeder gives out at most a line at a time, to show how far its reader got.
type lineFeeder struct{ rest []byte }

func (f *lineFeeder) Read(p []byte) (int, error) {
	if len(f.rest) == 0 {
		return 0, io.EOF
	}
	next := f.rest[:min(len(p), len(f.rest))]
	if i := bytes.IndexByte(next, '\n'); i >= 0 {
		next = next[:i+1]
	}
	f.rest = f.rest[len(next):]
	return copy(p, next), nil
}

// syntaxMistake puts a line on err, which package yaml gave after reading some
// bytes of text. Its own line is often missing, or is where the enclosing block
// began. The true one is the first at which the text, cut short, fails the same way.
func syntaxMistake(text []byte, read int, err error) error {
	if jsonOpening.Match(text) {
		var bad *json.SyntaxError
		if errors.As(json.Unmarshal(text, new(struct{})), &bad) {
			at, hint := max(bad.Offset-1, 0), ""
			if text[at] == '/' {
				hint = " (JSON has no comments)"
			}
			return OnLine(1+countNewlines(text[:at]), fmt.Errorf("bad JSON: %w%s", bad, hint))
		}
	}
	message := err.Error()
	cause := yamlPrefix.ReplaceAllString(message, "")

	// Package yaml looks only a few tokens ahead, and each try is a whole parse.
	const lookBack = 15
	ends := []int{0} // by line number
	for line := range bytes.Lines(text[:read]) {
		ends = append(ends, ends[len(ends)-1]+len(line))
	}
	last := len(ends) - 1
	first := max(last-lookBack, 1)
	line := first + sort.Search(last-first, func(i int) bool {
		_, err := yamlDocuments(&lineFeeder{text[:ends[first+i]]})
		return err != nil && err.Error() == message
	})
	if m := yamlPrefix.FindStringSubmatch(message); m != nil && line == first {
		// It began further back, as an unclosed quote does.
		if own, err := strconv.Atoi(m[1]); err == nil {
			line = max(min(line, own), 1)
		}
	}
	// Quoting the line shows a tab or a no-break space.
	source, _, _ := bytes.Cut(text[ends[line-1]:], []byte{'\n'})
	switch {
	case bytes.HasPrefix(bytes.TrimLeft(source, " "), []byte{'\t'}):
		cause += " (indent with spaces, not tabs)"
	case bytes.Contains(source, []byte("/{")):
		cause += " (put a route with braces in quotes)"
	case oddRoute.Match(source):
		cause += " (put a route with [ or ?, or that starts with *, in quotes)"
	}
	return OnLine(line, fmt.Errorf("bad YAML: %.200s, in %.80q", cause, bytes.TrimSuffix(source, []byte{'\r'})))
}

// jsonReader builds from valid JSON the tree that the same YAML would have.
type jsonReader struct {
	*json.Decoder
	text    []byte
	counted int64 // the offset that line is for
	line    int
}

func (r *jsonReader) node() (*yaml.Node, error) {
	token, err := r.Token()
	if err != nil {
		return nil, OnLine(r.line, err)
	}
	r.line += countNewlines(r.text[r.counted:r.InputOffset()])
	r.counted = r.InputOffset()
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	switch token := token.(type) {
	case string:
		n.Tag = "!!str"
		n.Value = token
		n.Style = yaml.DoubleQuotedStyle
	case json.Number:
		n.Tag, n.Value = "!!float", token.String()
	case bool:
		n.Tag, n.Value = "!!bool", strconv.FormatBool(token)
	case nil:
		n.Tag, n.Value = jsonNullTag, "null"
	case json.Delim:
		n.Kind = yaml.SequenceNode
		if token == '{' {
			n.Kind = yaml.MappingNode
		}
		for r.More() {
			child, err := r.node()
			if err != nil {
				return nil, err
			}
			n.Content = append(n.Content, child)
		}
		_, err = r.Token()
	}
	return n, err
}
