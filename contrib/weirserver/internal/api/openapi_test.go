package api

import (
	"encoding/json"
	"errors"
	"maps"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/reason"
	"github.com/weir/weir/internal/verdict"
)

type object = map[string]any

type description struct{ root object }

func readDescription(t *testing.T) (d description) {
	require.NoError(t, yaml.Unmarshal(OpenAPI, &d.root))
	return d
}

// at follows keys and references, and returns nil if one is missing.
func (d description) at(node object, keys ...string) object {
	for _, key := range keys {
		node, _ = node[key].(object)
		if ref, ok := node["$ref"].(string); ok {
			node = d.at(d.root, strings.Split(ref, "/")[1:]...)
		}
	}
	return node
}

func (d description) assertSchema(t *testing.T, schema object, typ reflect.Type, where string) {
	if types, ok := schema["type"].([]any); ok && strings.HasPrefix(where, "PATCH ") {
		// A part of a merge patch may be null.
		assert.Equal(t, []any{"null"}, types[1:], where)
		schema = maps.Clone(schema)
		schema["type"] = types[0]
	}
	switch kind := typ.Kind(); {
	case typ == reflect.TypeFor[seconds]():
		assert.Equal(t, []any{"number", "null"}, schema["type"], where)
	case kind == reflect.Pointer:
		d.assertSchema(t, schema, typ.Elem(), where)
	case kind == reflect.Slice:
		assert.Equal(t, "array", schema["type"], where)
		d.assertSchema(t, d.at(schema, "items"), typ.Elem(), where)
	case kind == reflect.Map:
		assert.Equal(t, "object", schema["type"], where)
		d.assertSchema(t, d.at(schema, "additionalProperties"), typ.Elem(), where)
	case kind == reflect.Struct:
		assert.ElementsMatch(t, fieldNames(typ), slices.Collect(maps.Keys(d.at(schema, "properties"))), where)
		for _, field := range jsonFields(typ) {
			d.assertSchema(t, d.at(schema, "properties", field.Name), field.Type, where+"."+field.Name)
		}
	default:
		names := map[reflect.Kind]string{reflect.String: "string", reflect.Bool: "boolean", reflect.Int: "integer", reflect.Int64: "integer"}
		assert.Equal(t, names[kind], schema["type"], where)
	}
}

func fieldNames(t reflect.Type) (names []string) {
	for _, field := range jsonFields(t) {
		names = append(names, field.Name)
	}
	return names
}

// decision is what sendDecision writes.
type decision struct {
	Allowed    bool           `json:"allowed"`
	Reason     string         `json:"reason"`
	Available  int64          `json:"available"`
	Name       string         `json:"name"`
	Algorithm  string         `json:"algorithm"`
	Quota      int64          `json:"quota"`
	Remaining  int64          `json:"remaining"`
	Window     seconds        `json:"window_seconds"`
	RetryAfter seconds        `json:"retry_after_seconds"`
	ResetAfter seconds        `json:"reset_after_seconds"`
	Shadow     string         `json:"shadow"`
	StoreError string         `json:"store_error"`
	Grant      string         `json:"grant"`
	Detail     string         `json:"detail"`
	Limits     []appliedLimit `json:"limits"`
}

func TestDecisionHasEveryField(t *testing.T) {
	const odd = "a\"\\\n<é"
	w := httptest.NewRecorder()
	sendDecision(w, &engine.Result{Name: odd, Shadow: "s", StoreErr: errors.New("e")}, &verdict.Verdict{Algorithm: "a"}, additions{"g", "d", []appliedLimit{}})
	var got object
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &got))
	assert.ElementsMatch(t, fieldNames(reflect.TypeFor[decision]()), slices.Collect(maps.Keys(got)))
	assert.Equal(t, odd, got["name"])
}

func TestEveryReasonIsDescribed(t *testing.T) {
	var names []string
	for r := range reason.Count {
		names = append(names, reason.Reason(r).String())
	}
	d := readDescription(t)
	assert.ElementsMatch(t, names, d.at(d.root, "components", "schemas", "Decision", "properties", "reason")["enum"])
}

func TestOpenAPI(t *testing.T) {
	type tenants struct {
		Tenants []tenantEntry `json:"tenants"`
	}
	type usagePage struct {
		Usage []listedUsage `json:"usage"`
		Next  string        `json:"next_cursor"`
	}
	bodies := map[string]struct{ in, out any }{
		"POST /v1/take":                {takeBody{}, decision{}},
		"POST /v1/peek":                {requestBody{}, decision{}},
		"POST /v1/charge":              {requestBody{}, decision{}},
		"POST /v1/settle":              {in: settleBody{}},
		"POST /v1/cancel":              {in: cancelBody{}},
		"POST /v1/extend":              {in: extendBody{}},
		"PATCH /v1/tenants/{id}":       {in: tenantPatch{}},
		"GET /v1/usage":                {out: usagePage{}},
		"GET /v1/tenants":              {out: tenants{}},
		"GET /v1/tenants/{id}":         {out: engine.Tenant{}},
		"PUT /v1/tenants/{id}":         {in: engine.Tenant{}},
		"GET /v1/tenants/{id}/usage":   {out: usageReply{}},
		"POST /v1/tenants/{id}/reset":  {in: resetBody{}},
		"POST /v1/tenants/{id}/credit": {in: creditBody{}},
		"GET /v1/stats":                {out: statsReply{}},
	}
	d, s := readDescription(t), start(t, Config{})
	served := []string{"GET /v1/auth"}
	for _, r := range append(s.decisionRoutes(), s.adminRoutes()...) {
		served = append(served, r.method+" "+r.pattern)
	}
	var described []string
	for path := range d.at(d.root, "paths") {
		for method := range d.at(d.root, "paths", path) {
			if method == "servers" || method == "parameters" {
				continue
			}
			op, name := d.at(d.root, "paths", path, method), strings.ToUpper(method)+" "+path
			described = append(described, name)
			if d.at(d.root, "paths", path)["servers"] != nil {
				assert.Contains(t, op["security"], object{"adminToken": []any{}}, name)
			}
			check := func(body any, keys ...string) {
				if schema := d.at(op, append(keys, "schema")...); body == nil {
					assert.Nil(t, schema, name)
				} else {
					d.assertSchema(t, schema, reflect.TypeOf(body), name)
				}
			}
			check(bodies[name].in, "requestBody", "content", "application/json")
			check(bodies[name].out, "responses", "200", "content", "application/json")
			check(verdict.Problem{}, "responses", "default", "content", "application/problem+json")
			if in := bodies[name].in; in != nil {
				// The handler lists the fields that it really reads.
				got := s.do(strings.ToUpper(method), strings.Replace(path, "{id}", "acme", 1), `{"?":0}`)
				assert.Contains(t, got.json["detail"], "("+strings.Join(fieldNames(reflect.TypeOf(in)), ", ")+")", name)
			}
		}
	}
	assert.ElementsMatch(t, served, described)
}
