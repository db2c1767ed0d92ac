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
	return Field{name, func(e Value) (err error) {
		*to, err = read(e)
		return err
	}}
}

// Read reads a mapping that may have these fields, and no others.
func (e Value) Read(fields ...Field) error {
	entries, err := e.entries()
	for i := 0; i < len(entries) && err == nil; i++ {
		which := slices.IndexFunc(fields, func(f Field) bool { return f.name == entries[i].Key })
		if which < 0 {
			return entries[i].unknown(fields)
		}
		err = fields[which].read(entries[i])
	}
	return err
}

func (e Value) unknown(fields []Field) error {
	var names []string
	for _, f := range fields {
		names = append(names, f.name)
	}
	last := len(names) - 1
	cause := "unknown field: want " + strings.Join(names[:last], ", ") + " or " + names[last]
	if _, edits := nearest.Name(e.Key, names); edits <= len(e.Key)/2 {
		cause += nearest.Hint(e.Key, names)
	}
	return e.Mistake(cause)
}

// List reads each item of a list. want describes it, for an error.
func List[T any](e Value, want string, read func(Value) (T, error)) (list []T, err error) {
	if e.node.Kind != yaml.SequenceNode {
		return nil, e.Want(want)
	}
	list = make([]T, len(e.node.Content))
	for i, item := range e.items() {
		if list[i], err = read(item); err != nil {
			return nil, err
		}
	}
	return list, nil
}

// MapOf returns a reader of a mapping whose values read takes.
func MapOf[T any](read func(Value) (T, error)) func(Value) (map[string]T, error) {
	return func(e Value) (map[string]T, error) {
		entries, err := e.entries()
		m := make(map[string]T, len(entries))
		for i := 0; i < len(entries) && err == nil; i++ {
			m[entries[i].Key], err = read(entries[i])
		}
		return m, err
	}
}

// Text returns a scalar as it was written, whatever YAML would take it for.
func Text(e Value) (string, error) {
	if e.node.Kind != yaml.ScalarNode || isNullNode(e.node) {
		return "", e.Want("text")
	}
	return e.node.Value, nil
}

// Boolean reads a switch as YAML 1.1 or 1.2 spells it, in quotes or not.
func Boolean(e Value) (bool, error) {
	switch strings.ToLower(e.node.Value) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, e.Want("true or false")
}

// Integer reads decimal digits, in quotes or not, where YAML would take 010 for 8.
func (e Value) Integer() (n int, ok bool) {
	n, err := strconv.Atoi(strings.TrimSuffix(e.node.Value, ".0"))
	return n, err == nil
}

// IsJSONNull reports whether e is null in JSON, which is how Go writes a nil slice.
func (e Value) IsJSONNull() bool { return e.node.Tag == jsonNullTag }
