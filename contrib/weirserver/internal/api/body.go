package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"
)

// maxBody also bounds what a held grant keeps alive.
const maxBody = 16 << 10

var buffers = sync.Pool{New: func() any { return new([maxBody + 1]byte) }}

// readBody decodes r's body into the struct that into points to, or refuses r and returns false.
func readBody(w http.ResponseWriter, r *http.Request, into any) bool {
	buf := buffers.Get().(*[maxBody + 1]byte)
	defer buffers.Put(buf)
	var n int
	var err error
	for r.ContentLength <= maxBody && n <= maxBody && err == nil {
		var more int
		more, err = r.Body.Read(buf[n:])
		n += more
	}
	switch {
	case r.ContentLength > maxBody || n > maxBody:
		// Otherwise the server would wait for the rest before it answered.
		w.Header().Set("Connection", "close")
		refuse(w, http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is over %d bytes", maxBody))
	case errors.Is(err, os.ErrDeadlineExceeded):
		refuse(w, http.StatusRequestTimeout, "the body came too slowly")
	case !errors.Is(err, io.EOF):
		refuse(w, http.StatusBadRequest, "reading the body: "+err.Error())
	default:
		if err = decode(buf[:n], into); err == nil {
			return true
		}
		refuse(w, http.StatusBadRequest, err.Error())
	}
	return false
}

// decode is a strict json.Unmarshal for structs of strings, integers and maps. That one ignores
// the case of names, takes the last of two, and mends bad UTF-8, by each of which a body could
// name one tenant to a gateway and another here. A null field is an absent one.
func decode(data []byte, into any) error {
	switch {
	case len(bytes.TrimSpace(data)) == 0:
		return errors.New("the body is empty: it must be a JSON object")
	case !utf8.Valid(data):
		return errors.New("the body is not UTF-8")
	case !json.Valid(data):
		return fmt.Errorf("the body is not one JSON value: %w", json.Unmarshal(data, new(json.RawMessage)))
	}
	text := skip(string(data))
	if text[0] != '{' {
		return errors.New("the body must be a JSON object")
	}
	_, err := decodeValue(text, reflect.ValueOf(into).Elem())
	return err
}

// decodeValue sets v to the value that starts s, which is from valid JSON, and returns the rest.
func decodeValue(s string, v reflect.Value) (rest string, err error) {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return decodeValue(s, v.Elem())
	case reflect.String:
		if s[0] != '"' {
			return "", errors.New("must be a string")
		}
		text, rest := cutString(s)
		v.SetString(text)
		return rest, nil
	case reflect.Int, reflect.Int64:
		end := strings.IndexAny(s, ",} \t\r\n")
		n, err := strconv.ParseInt(s[:end], 10, v.Type().Bits())
		if err != nil {
			return "", fmt.Errorf("must be an integer of %d bits", v.Type().Bits())
		}
		v.SetInt(n)
		return s[end:], nil
	}
	if s[0] != '{' {
		return "", errors.New("must be an object")
	}
	if v.Kind() == reflect.Map {
		return decodeMap(s, v)
	}
	return decodeStruct(s, v)
}

func decodeStruct(s string, v reflect.Value) (string, error) {
	fields, seen := fieldsOf(v.Type()), uint64(0)
	return members(s, func(name, s string) (string, error) {
		i := slices.Index(fields.names, name)
		switch {
		case i < 0:
			return "", fmt.Errorf("is not a known field (%s)", strings.Join(fields.names, ", "))
		case seen&(1<<i) != 0:
			return "", errTwice
		}
		seen |= 1 << i
		if rest, null := strings.CutPrefix(s, "null"); null {
			return rest, nil
		}
		return decodeValue(s, v.FieldByIndex(fields.indexes[i]))
	})
}

func decodeMap(s string, v reflect.Value) (string, error) {
	v.Set(reflect.MakeMap(v.Type()))
	key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
	return members(s, func(name, s string) (string, error) {
		before := v.Len()
		rest, err := decodeValue(s, value)
		key.SetString(name)
		if v.SetMapIndex(key, value); v.Len() == before {
			return "", errTwice
		}
		return rest, err
	})
}

var errTwice = errors.New("is given twice")

// members has f consume each value of the object that starts s, and returns the rest.
func members(s string, f func(name, s string) (string, error)) (rest string, err error) {
	for s = skip(s[1:]); s[0] != '}'; s = skip(s) {
		var name string
		name, s = cutString(s)
		if s, err = f(name, skip(s)); err != nil {
			return "", fmt.Errorf("%.60q %w", name, err)
		}
	}
	return s[1:], nil
}

// skip drops white space and separators.
func skip(s string) string {
	for s[0] <= ' ' || s[0] == ',' || s[0] == ':' {
		s = s[1:]
	}
	return s
}

func cutString(s string) (text, rest string) {
	end, escaped := 1, false
	for ; s[end] != '"'; end++ {
		if s[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	if !escaped {
		return s[1:end], s[end+1:]
	}
	var plain string
	_ = json.Unmarshal([]byte(s[:end+1]), &plain) // it is valid
	return plain, s[end+1:]
}

// jsonFields are a struct's tagged fields, with those of the structs that it embeds.
type jsonFields struct {
	names   []string
	indexes [][]int
}

var fieldsByType sync.Map

func fieldsOf(t reflect.Type) *jsonFields {
	if known, ok := fieldsByType.Load(t); ok {
		return known.(*jsonFields)
	}
	fields := new(jsonFields)
	for _, f := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			fields.names, fields.indexes = append(fields.names, name), append(fields.indexes, f.Index)
		}
	}
	fieldsByType.Store(t, fields)
	return fields
}
