package envoy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/watch"
)

const (
	maxNesting = 2*maxEntries + 16 // a level of descriptors is a list and a mapping
	maxMapKeys = 1000              // the YAML decoder compares each pair of them
	// maxExpanded bounds all the files with their aliases written out, where a key, value,
	// list or mapping counts as its text and nodeSize.
	maxExpanded = 128 << 20
	nodeSize    = 64
)

// knownKeys are accepted at any level, and ignored where they mean nothing.
var knownKeys = []string{
	"domain", "descriptors", "key", "value", "rate_limit", "metadata", "shadow_mode", "quota_mode", "share_threshold",
	"detailed_metric", "value_to_metric", "unit", "requests_per_unit", "unlimited", "name", "replaces", "<<",
}

// The decoder names these types in its errors.
type (
	domainFile struct {
		Domain      string
		Descriptors []yaml.Node
	}
	descriptor struct {
		Key, Value     string
		RateLimit      yaml.Node `yaml:"rate_limit"`
		Descriptors    []yaml.Node
		Metadata       map[string]any
		ShadowMode     bool `yaml:"shadow_mode"`
		QuotaMode      bool `yaml:"quota_mode"`
		ShareThreshold bool `yaml:"share_threshold"`
		DetailedMetric bool `yaml:"detailed_metric"`
		ValueToMetric  bool `yaml:"value_to_metric"`
	}
	rateLimit struct {
		Name, Unit      string
		RequestsPerUnit uint32 `yaml:"requests_per_unit"`
		Unlimited       bool
		Replaces        []struct{ Name string }
	}
)

type parser struct {
	merge    bool
	domains  map[string]*node
	paths    map[string]string // of each domain's file
	expanded int
}

// Parse fails for one bad file, with an error that names the file, the line and the cause.
func (o Options) Parse(files []watch.File) (*Config, error) {
	p := parser{merge: o.MergeDomains, domains: map[string]*node{}, paths: map[string]string{}}
	for _, f := range files {
		if err := p.file(f); err != nil {
			return nil, fmt.Errorf("%s: %w", f.Path, err)
		}
	}
	return &Config{domains: p.domains}, nil
}

func errorAt(y *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", max(y.Line, 1), fmt.Sprintf(format, args...))
}

// decode returns the first of the decoder's errors, each of which starts with its line.
func decode(y *yaml.Node, into any) error {
	err := y.Decode(into)
	if many, ok := errors.AsType[*yaml.TypeError](err); ok {
		return errors.New(strings.Replace(many.Errors[0], "[]yaml.Node", "a list", 1))
	} else if err != nil {
		return errorAt(y, "%v", err)
	}
	return nil
}

// document returns the one document in data that is not empty.
func document(data []byte) (*yaml.Node, error) {
	var root *yaml.Node
	for dec := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		switch err := dec.Decode(&doc); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errorAt(&doc, "the file is empty, and needs a domain")
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, err
		case doc.Content[0].ShortTag() == "!!null":
		case kubernetesKind(doc.Content[0]) != "":
			return doc.Content[0], nil // the caller names this cause, whatever follows
		case root != nil:
			return nil, errorAt(&doc, "a second YAML document needs a file of its own")
		default:
			root = doc.Content[0]
		}
	}
}

// kubernetesKind returns the kind of a Kubernetes manifest, or "" if y is none.
func kubernetesKind(y *yaml.Node) string {
	for i := 0; y.Kind == yaml.MappingNode && i < len(y.Content); i += 2 {
		if y.Content[i].Value == "kind" {
			return y.Content[i+1].Value
		}
	}
	return ""
}

func (p *parser) file(f watch.File) error {
	root, err := document(f.Data)
	if err != nil {
		return err
	}
	if kind := kubernetesKind(root); kind != "" {
		return errorAt(root, "this is a whole Kubernetes %.40s: mount the ConfigMap as a volume, or put each entry under its data in a file of its own", kind)
	}
	if err := p.check(root, 0, false); err != nil {
		return err
	}
	var spec domainFile
	if err := decode(root, &spec); err != nil {
		return err
	}
	switch path, seen := p.paths[spec.Domain]; {
	case spec.Domain == "":
		return errorAt(root, "the file has no domain")
	case !seen:
		p.paths[spec.Domain], p.domains[spec.Domain] = f.Path, new(node)
	case !p.merge:
		return errorAt(root, "the domain %q is also in %s; MERGE_DOMAIN_CONFIG=true joins them", spec.Domain, path)
	}
	return p.domains[spec.Domain].add(spec.Descriptors)
}

// check walks y with its aliases written out, so it bounds whatever reads y later. Inside
// metadata, which is free, any key and any type will do.
func (p *parser) check(y *yaml.Node, depth int, free bool) error {
	p.expanded += nodeSize + len(y.Value)
	switch {
	case p.expanded > maxExpanded:
		return errorAt(y, "the configuration is too large once its aliases are written out")
	case depth > maxNesting:
		return errorAt(y, "the nesting is deeper than %d", maxNesting)
	case y.Kind == yaml.AliasNode:
		return p.check(y.Alias, depth+1, free)
	case y.Kind == yaml.MappingNode && len(y.Content) > 2*maxMapKeys:
		return errorAt(y, "a mapping has more than %d keys", maxMapKeys)
	case y.ShortTag() == "!!binary":
		return errorAt(y, "!!binary is not supported")
	case y.ShortTag() == "!!float" && !free:
		return errorAt(y, "%q is a float: write a whole number, or put text in quotes", y.Value)
	}
	for i, c := range y.Content {
		inside := free
		switch {
		case free:
		case y.Kind == yaml.SequenceNode:
			if resolve(c).Kind != yaml.MappingNode {
				return errorAt(c, "a list item must be a mapping")
			}
		case i%2 == 1:
			inside = resolve(y.Content[i-1]).Value == "metadata"
		case !slices.Contains(knownKeys, resolve(c).Value):
			return errorAt(c, "unknown key %q", resolve(c).Value)
		}
		if err := p.check(c, depth+1, inside); err != nil {
			return err
		}
	}
	return nil
}

func resolve(y *yaml.Node) *yaml.Node {
	if y.Kind == yaml.AliasNode {
		return y.Alias
	}
	return y
}

// add gives n a child for each descriptor in list.
func (n *node) add(list []yaml.Node) error {
	if n.children == nil && len(list) > 0 {
		n.children = make(map[string]*node, len(list))
	}
	for i := range list {
		y := &list[i]
		var d descriptor
		if err := decode(y, &d); err != nil {
			return err
		}
		label := d.Key
		if d.Value != "" {
			label += "_" + d.Value
		}
		c := &node{value: d.Value, shared: d.ShareThreshold}
		switch {
		case d.Key == "":
			return errorAt(y, "the descriptor has no key")
		case n.children[label] != nil:
			return errorAt(y, "the descriptor %q appears twice at this level", label)
		case strings.Contains(label, "*"):
			c.parts, n.wildcards = strings.Split(label, "*"), append(n.wildcards, c)
		case d.ShareThreshold:
			return errorAt(y, "share_threshold needs a * in %q", label)
		}
		n.children[label] = c
		var err error
		c.rule, err = d.rule()
		if err != nil {
			return err
		}
		if err := c.add(d.Descriptors); err != nil {
			return err
		}
	}
	return nil
}

// rule returns nil if d has no rate_limit.
func (d *descriptor) rule() (*rule, error) {
	y := &d.RateLimit
	var l *rateLimit
	if err := decode(y, &l); err != nil || l == nil {
		return nil, err
	}
	r := &rule{
		name: l.Name, perUnit: l.RequestsPerUnit, unlimited: l.Unlimited, shadow: d.ShadowMode, quota: d.QuotaMode,
		unit: unit(rlsv3.RateLimitResponse_RateLimit_Unit_value[strings.ToUpper(l.Unit)]),
	}
	r.metadata, _ = plain(d.Metadata).(map[string]any)
	if known := r.unit.Number() != 0; known && l.Unlimited {
		return nil, errorAt(y, "an unlimited rate_limit cannot have a unit")
	} else if !known && !l.Unlimited {
		return nil, errorAt(y, "the unit is %q, and must be second, minute, hour, day, week, month or year", l.Unit)
	}
	for _, other := range l.Replaces {
		if other.Name == "" || other.Name == l.Name {
			return nil, errorAt(y, "replaces must name another rule, not %q", other.Name)
		}
		r.replaces = append(r.replaces, other.Name)
	}
	return r, nil
}
