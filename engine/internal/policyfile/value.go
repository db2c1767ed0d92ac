package policyfile

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/table"
)

const (
	// maxAliasBytes bounds what aliases add to a policy. Each key, value, list and
	// mapping counts as its text and nodeBytes more.
	maxAliasBytes = 32 << 20
	nodeBytes     = 16
)

// checkTree refuses what would make a tree unsafe to walk or easy to misread. It
// expands no alias, so its time is linear in the file.
func checkTree(root *yaml.Node) error {
	c := treeChecker{sizes: map[*yaml.Node]int{}}
	_, err := c.size(root)
	return err
}

type treeChecker struct {
	// sizes holds the expanded size of each anchored node that has ended.
	sizes map[*yaml.Node]int
	added int
}

func (c *treeChecker) size(n *yaml.Node) (int, error) {
	switch {
	case n.Kind == yaml.AliasNode:
		size, ended := c.sizes[n.Alias]
		if !ended {
			return 0, OnLine(n.Line, fmt.Errorf("the alias *%.60s is inside its own anchor", n.Value))
		}
		if c.added += size; c.added > maxAliasBytes {
			return 0, OnLine(n.Line, fmt.Errorf("aliases expand to more than %d MiB", maxAliasBytes>>20))
		}
		return size, nil
	case len(n.Value) > table.MaxKeyLen:
		return 0, OnLine(n.Line, fmt.Errorf("a key or value is %d bytes long: the most is %d", len(n.Value), table.MaxKeyLen))
	case n.Style&yaml.TaggedStyle != 0 && n.Tag != "!!merge" && (n.Tag != "!!str" || n.Kind != yaml.ScalarNode):
		return 0, OnLine(n.Line, fmt.Errorf("the tag %.60q is not supported: put text that starts with ! in quotes", n.Tag))
	}
	total := nodeBytes + len(n.Value)
	for _, child := range n.Content {
		size, err := c.size(child)
		if err != nil {
			return 0, err
		}
		total += size
	}
	if n.Anchor != "" {
		c.sizes[n] = total
	}
	return total, nil
}

// Value is a value in a checked tree, with its place for errors.
type Value struct {
	node   *yaml.Node // never an alias
	parent *Value
	Key    string // or index
	Line   int    // of the key, if it has one
}

func (e *Value) child(key string, line int, n *yaml.Node) Value {
	return Value{followAlias(n), e, key, line}
}

func followAlias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNullNode(n *yaml.Node) bool { return n.Tag == "!!null" || n.Tag == jsonNullTag }

// Mistake returns an error at e's place.
func (e Value) Mistake(cause string) error {
	var path []string
	for step := &e; step.parent != nil; step = step.parent {
		path = append(path, step.Key)
	}
	if path == nil {
		return OnLine(e.Line, errors.New(cause))
	}
	slices.Reverse(path)
	return OnLine(e.Line, &plan.Mistake{Path: path, Cause: errors.New(cause)})
}

// Want is the Mistake of a value that is not what it should be.
func (e Value) Want(what string) error {
	got := fmt.Sprintf("%.60q", e.node.Value)
	switch {
	case e.node.Kind == yaml.MappingNode:
		got = "a mapping"
	case e.node.Kind == yaml.SequenceNode:
		got = "a list"
	case isNullNode(e.node) && e.node.Value == "":
		got = "nothing"
	case isNullNode(e.node):
		got = e.node.Value + ", which is no value unless it is in quotes"
	case e.node.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0:
		got = "the quoted text " + got
	}
	return e.Mistake("want " + what + ", got " + got)
}

// entries returns a mapping's own entries, and then those that it merges with <<.
// The first to have a key wins.
func (e Value) entries() ([]Value, error) {
	if e.node.Kind != yaml.MappingNode {
		return nil, e.Want("a mapping, such as {key: value} or {}")
	}
	entries := make([]Value, 0, len(e.node.Content)/2)
	type origin struct {
		mapping, line int
	}
	seen := make(map[string]origin, len(e.node.Content)/2)
	pending := []Value{e}
	for mapping := 0; len(pending) > 0; mapping++ {
		from := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if from.node.Kind != yaml.MappingNode {
			return nil, from.Want("a mapping to merge")
		}
		merged := false
		for pair := range slices.Chunk(from.node.Content, 2) {
			key := e.child("?", pair[0].Line, pair[0])
			if key.node.Kind != yaml.ScalarNode || key.node.Value == "" && isNullNode(key.node) {
				return nil, key.Want("text as a key")
			}
			entry := e.child(key.node.Value, key.Line, pair[1])
			before, repeats := seen[entry.Key]
			switch merges := key.node.Tag == "!!merge"; {
			case merges && merged:
				return nil, entry.Mistake("the key is repeated: merge several as <<: [*a, *b]")
			case merges:
				merged, pending = true, append(pending, entry.mergeSources()...)
			case repeats && before.mapping == mapping:
				return nil, entry.Mistake("the key is repeated from line " + strconv.Itoa(before.line))
			default:
				seen[entry.Key] = origin{mapping, entry.Line}
				if !repeats {
					entries = append(entries, entry)
				}
			}
		}
	}
	return entries, nil
}

// mergeSources returns what a << key merges, last first.
func (e Value) mergeSources() []Value {
	if e.node.Kind != yaml.SequenceNode {
		return []Value{e}
	}
	sources := e.items()
	slices.Reverse(sources)
	return sources
}

func (e Value) items() []Value {
	items := make([]Value, len(e.node.Content))
	for i, n := range e.node.Content {
		items[i] = e.child(strconv.Itoa(i), n.Line, n)
	}
	return items
}

// Find returns the Value at path, or the last one on the way that exists.
func (e Value) Find(path []string) Value {
	for _, step := range path {
		children, err := e.entries()
		if err != nil {
			children = e.items()
		}
		i := slices.IndexFunc(children, func(c Value) bool { return c.Key == step })
		if i < 0 {
			break
		}
		e = children[i]
	}
	return e
}
