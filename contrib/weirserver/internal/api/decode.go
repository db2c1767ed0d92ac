package api

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

var (
	errTwice     = errors.New("is given twice")
	errNotObject = errors.New("the body must be a JSON object")

	strict = json.JoinOptions(json.RejectUnknownMembers(true), json.WithUnmarshalers(json.JoinUnmarshalers(
		json.UnmarshalFromFunc(rejectNull[string]), json.UnmarshalFromFunc(rejectNull[int64]))))
)

// decode reads a JSON object into the struct that into points to. It refuses a name that is
// repeated or in another letter case, and text that is not Unicode. By each of those, a body
// could name one tenant to a gateway and another here.
func decode(data []byte, into any) error {
	switch string(bytes.TrimSpace(data)) {
	case "":
		return errors.New("the body is empty: it must be a JSON object")
	case "null":
		return errNotObject
	}
	if err := json.Unmarshal(data, into, strict); err != nil {
		return explain(err, reflect.TypeOf(into).Elem())
	}
	return nil
}

// rejectNull allows null only for a field, which is then absent. In a map of costs it would
// read as 0, which refunds everything.
func rejectNull[T any](d *jsontext.Decoder, _ *T) error {
	if d.StackDepth() > 1 && d.PeekKind() == 'n' {
		return &json.SemanticError{GoType: reflect.TypeFor[T]()}
	}
	return errors.ErrUnsupported // decode it as usual
}

// explain words an error for a client, who knows nothing of the Go type of the body.
func explain(err error, body reflect.Type) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(err, jsontext.ErrDuplicateName) {
			return fmt.Errorf("%s %w", quoteNames(syntax.JSONPointer), errTwice)
		}
		return fmt.Errorf("the body is not one JSON value: at byte %d: %w", syntax.ByteOffset, syntax.Err)
	}
	wrong, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	where := quoteNames(wrong.JSONPointer)
	if errors.Is(err, json.ErrUnknownName) {
		var names []string
		for _, field := range jsonFields(body) {
			names = append(names, field.Name)
		}
		return fmt.Errorf("%s is not a known field (%s)", where, strings.Join(names, ", "))
	}
	want := wrong.GoType
	for want.Kind() == reflect.Pointer {
		want = want.Elem()
	}
	switch want.Kind() {
	case reflect.String:
		return fmt.Errorf("%s must be a string", where)
	case reflect.Int, reflect.Int64:
		return fmt.Errorf("%s must be an integer of %d bits", where, want.Bits())
	case reflect.Bool:
		return fmt.Errorf("%s must be true or false", where)
	case reflect.Map:
		return fmt.Errorf("%s must be an object", where)
	}
	return errNotObject
}

// quoteNames gives a place in the body, such as "costs" "tokens".
func quoteNames(p jsontext.Pointer) string {
	var names []string
	for name := range p.Tokens() {
		names = append(names, fmt.Sprintf("%.60q", name))
	}
	return strings.Join(names, " ")
}

// jsonFields returns the tagged fields of a struct and of those that it embeds, under their JSON names.
func jsonFields(t reflect.Type) (fields []reflect.StructField) {
	for _, f := range reflect.VisibleFields(t) {
		f.Name, _, _ = strings.Cut(f.Tag.Get("json"), ",")
		if f.Name != "" {
			fields = append(fields, f)
		}
	}
	return fields
}
