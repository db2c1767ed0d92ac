package envoy

import (
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/structpb"
)

// plain returns decoded YAML with whatever JSON cannot hold turned into text.
func plain(v any) any {
	switch v := v.(type) {
	case map[string]any:
		for key, item := range v {
			v[key] = plain(item)
		}
	case map[any]any:
		m := make(map[string]any, len(v))
		for key, item := range v {
			m[fmt.Sprint(key)] = plain(item)
		}
		return m
	case []any:
		for i, item := range v {
			v[i] = plain(item)
		}
	case time.Time:
		return v.Format(time.RFC3339Nano)
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return fmt.Sprint(v)
		}
	}
	return v
}

// merge copies into dst what it lacks of src, at any depth. They share no map that it writes to.
func merge(dst, src map[string]any) {
	for key, v := range src {
		inner, isMap := v.(map[string]any)
		if _, taken := dst[key]; !taken && isMap {
			dst[key] = map[string]any{}
		} else if !taken {
			dst[key] = v
		}
		if into, ok := dst[key].(map[string]any); ok {
			merge(into, inner)
		}
	}
}

// dynamicMetadata repeats the request, and adds the metadata of the rules that passed.
func dynamicMetadata(req *request, counters []counter, statuses []*descriptorStatus) (*structpb.Struct, error) {
	descriptors, merged := []any{}, map[string]any{}
	for i, d := range req.GetDescriptors() {
		entries := []any{}
		for _, e := range d.GetEntries() {
			entries = append(entries, e.GetKey()+"="+e.GetValue())
		}
		item := map[string]any{"entries": entries}
		if d.GetLimit() != nil {
			item["limit"] = d.GetLimit().String()
		}
		if d.GetHitsAddend() != nil {
			item["hitsAddend"] = d.GetHitsAddend().GetValue()
		}
		descriptors = append(descriptors, item)
		if counters[i].counts() && statuses[i].GetCode() == codeOK {
			merge(merged, counters[i].rule.metadata)
		}
	}
	all := map[string]any{"domain": req.GetDomain(), "descriptors": descriptors}
	if req.GetHitsAddend() != 0 {
		all["hitsAddend"] = req.GetHitsAddend()
	}
	if len(merged) > 0 {
		all["metadata"] = merged
	}
	return structpb.NewStruct(all)
}
