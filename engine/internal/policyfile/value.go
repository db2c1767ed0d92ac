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
		c.added += size
		if c.added > maxAliasBytes {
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

func (v *Value) child(key string, line int, n *yaml.Node) Value {
	return Value{followAlias(n), v, key, line}
}

func followAlias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNullNode(n *yaml.Node) bool { return n.Tag == "!!null" || n.Tag == jsonNullTag }

// Mistake returns an error at v's place.
func (v Value) Mistake(cause string) error {
	var path []string
	for step := &v; step.parent != nil; step = step.parent {
		path = append(path, step.Key)
	}
	if path == nil {
		return OnLine(v.Line, errors.New(cause))
	}
	slices.Reverse(path)
	return OnLine(v.Line, &plan.Mistake{Path: path, Cause: errors.New(cause)})
}

// Want is the Mistake of a value that is not what it should be.
func (v Value) Want(what string) error {
	got := fmt.Sprintf("%.60q", v.node.Value)
	switch {
	case v.node.Kind == yaml.MappingNode:
		got = "a mapping"
	case v.node.Kind == yaml.SequenceNode:
		got = "a list"
	case isNullNode(v.node) && v.node.Value == "":
		got = "nothing"
	case isNullNode(v.node):
		got = v.node.Value + ", which is no value unless it is in quotes"
	case v.node.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0:
		got = "the quoted text " + got
	}
	return v.Mistake("want " + what + ", got " + got)
}

// entries returns a mapping's own entries, and then those that it merges with <<.
// The first to have a key wins.
func (v Value) entries() ([]Value, error) {
	if v.node.Kind != yaml.MappingNode {
		return nil, v.Want("a mapping, such as {key: value} or {}")
	}
	entries := make([]Value, 0, len(v.node.Content)/2)
	type origin struct {
		mapping, line int
	}
	seen := make(map[string]origin, len(v.node.Content)/2)
	pending := []Value{v}
	for mapping := 0; len(pending) > 0; mapping++ {
		from := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if from.node.Kind != yaml.MappingNode {
			return nil, from.Want("a mapping to merge")
		}
		merged := false
		for pair := range slices.Chunk(from.node.Content, 2) {
			key := v.child("?", pair[0].Line, pair[0])
			if key.node.Kind != yaml.ScalarNode || key.node.Value == "" && isNullNode(key.node) {
				return nil, key.Want("text as a key")
			}
			entry := v.child(key.node.Value, key.Line, pair[1])
			before, repeats := seen[entry.Key]
			merges := key.node.Tag == "!!merge"
			switch {
			case merges && merged:
				return nil, entry.Mistake("the key is repeated: merge several as <<: [*a, *b]")
			case merges:
				merged = true
				pending = append(pending, entry.mergeSources()...)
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
func (v Value) mergeSources() []Value {
	if v.node.Kind != yaml.SequenceNode {
		return []Value{v}
	}
	sources := v.items()
	slices.Reverse(sources)
	return sources
}

func (v Value) items() []Value {
	items := make([]Value, len(v.node.Content))
	for i, n := range v.node.Content {
		items[i] = v.child(strconv.Itoa(i), n.Line, n)
	}
	return items
}

// Find returns the Value at path, or the last one on the way that exists.
func (v Value) Find(path []string) Value {
	for _, step := range path {
		children, err := v.entries()
		if err != nil {
			children = v.items()
		}
		i := slices.IndexFunc(children, func(c Value) bool { return c.Key == step })
		if i < 0 {
			break
		}
		v = children[i]
	}
	return v
}
