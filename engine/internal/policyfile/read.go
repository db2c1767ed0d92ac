package policyfile

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/nearest"
)

// Field is a key that a mapping may have.
type Field struct {
	name string
	read func(Value) error
}

// Into returns the Field whose value is read into *to.
func Into[T any](name string, to *T, read func(Value) (T, error)) Field {
	return Field{name, func(v Value) (err error) {
		*to, err = read(v)
		return err
	}}
}

// Read reads a mapping that may have these fields, and no others.
func (v Value) Read(fields ...Field) error {
	entries, err := v.entries()
	for i := 0; i < len(entries) && err == nil; i++ {
		which := slices.IndexFunc(fields, func(f Field) bool { return f.name == entries[i].Key })
		if which < 0 {
			return entries[i].unknown(fields)
		}
		err = fields[which].read(entries[i])
	}
	return err
}

func (v Value) unknown(fields []Field) error {
	var names []string
	for _, f := range fields {
		names = append(names, f.name)
	}
	last := len(names) - 1
	cause := "unknown field: want " + strings.Join(names[:last], ", ") + " or " + names[last]
	if _, edits := nearest.Name(v.Key, names); edits <= len(v.Key)/2 {
		cause += nearest.Hint(v.Key, names)
	}
	return v.Mistake(cause)
}

// List reads each item of a list. want describes it, for an error.
func List[T any](v Value, want string, read func(Value) (T, error)) (list []T, err error) {
	if v.node.Kind != yaml.SequenceNode {
		return nil, v.Want(want)
	}
	list = make([]T, len(v.node.Content))
	for i, item := range v.items() {
		list[i], err = read(item)
		if err != nil {
			return nil, err
		}
	}
	return list, nil
}

// MapOf returns a reader of a mapping whose values read takes.
func MapOf[T any](read func(Value) (T, error)) func(Value) (map[string]T, error) {
	return func(v Value) (map[string]T, error) {
		entries, err := v.entries()
		m := make(map[string]T, len(entries))
		for i := 0; i < len(entries) && err == nil; i++ {
			m[entries[i].Key], err = read(entries[i])
		}
		return m, err
	}
}

// IsMapping reports whether v is a mapping.
func (v Value) IsMapping() bool { return v.node.Kind == yaml.MappingNode }

// Text returns a scalar as it was written, whatever YAML would take it for.
func Text(v Value) (string, error) {
	if v.node.Kind != yaml.ScalarNode || isNullNode(v.node) {
		return "", v.Want("text")
	}
	return v.node.Value, nil
}

// Boolean reads a switch as YAML 1.1 or 1.2 spells it, in quotes or not.
func Boolean(v Value) (bool, error) {
	switch strings.ToLower(v.node.Value) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, v.Want("true or false")
}

// Integer reads decimal digits, in quotes or not, where YAML would take 010 for 8.
func (v Value) Integer() (n int, ok bool) {
	n, err := strconv.Atoi(strings.TrimSuffix(v.node.Value, ".0"))
	return n, err == nil
}

// IsJSONNull reports whether v is null in JSON, which is how Go writes a nil slice.
func (v Value) IsJSONNull() bool { return v.node.Tag == jsonNullTag }
