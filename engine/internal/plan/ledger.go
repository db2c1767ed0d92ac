package plan

import (
	"encoding/binary"
	"maps"
	"net/url"
	"strings"
	"sync/atomic"
	"weak"

	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/table"
)

// Scope says who shares an allowance.
type Scope uint8

// The scopes, numbered as package engine's.
const (
	Global Scope = iota
	Tenant
	Subject
)

const scopeLetters = "gts"

// Ledger is the identity under which a limit's usage is kept: its name, family, scope and
// labels. A limit keeps it from plan to plan, unless a tenant has Many keys in it: a change
// of plan would have to visit them all.
type Ledger struct {
	ID    string // kept in snapshots and in stores, so its form must never change
	Group *Group
	name  string // in lower case
	plan  string // if its group has Many

	Keys table.Bound
	// Forgot is just after the last time that usage was dropped while it still counted.
	Forgot atomic.Int64
}

// Group is a set of ledgers whose words share a record.
type Group struct {
	Scope  Scope
	Labels []string // whose values end its keys, in order of name
	// Many is set if one tenant may have many records in it.
	Many bool
	// Prefix starts the keys of its records. It is empty for tenants' own records.
	Prefix string
	// Single is the key of a global group that has one record, once a policy in force uses it.
	Single *table.Key
	empty  Layout
	labels string // as labelsText gives them
}

// Catalog holds what outlasts a policy. It is not safe for concurrent use.
type Catalog struct {
	Rules   spec.Builder
	MaxKeys int

	ledgers weakMap[string, Ledger]
	groups  weakMap[groupID, Group]
	made    uint64 // groups and policies
}

// groupID has a name if the group is for one limit, which is too wide or too rarely
// used to share a record.
type groupID struct {
	scope        Scope
	labels, name string
}

// labelsText returns what follows the scope's letter in an ID.
func labelsText(labels []string) (text string) {
	for _, label := range labels {
		text += "," + url.QueryEscape(label)
	}
	return text
}

func (c *Catalog) group(id groupID) *Group {
	g := c.groups.get(id)
	if g == nil {
		g = &Group{Scope: id.scope, Many: id.scope == Subject || id.scope == Tenant && id.labels != ""}
		for _, escaped := range strings.Split(id.labels, ",")[1:] {
			label, _ := url.QueryUnescape(escaped)
			g.Labels = append(g.Labels, label)
		}
		g.labels = labelsText(g.Labels)
		if c.made++; id != (groupID{scope: Tenant}) {
			g.Prefix = string(binary.AppendUvarint(nil, c.made))
		}
		g.empty.init(g)
		c.groups.put(id, g)
	}
	return g
}

// ledger returns the one Ledger for a limit. If it is new, it joins g.
func (c *Catalog) ledger(name, plan string, s spec.Spec, g *Group) *Ledger {
	id := url.QueryEscape(name) + ":" + s.FormerFamily() + ":" + scopeLetters[g.Scope:][:1] + g.labels
	if g.Many {
		id += ":" + url.QueryEscape(plan)
	} else {
		plan = ""
	}
	l := c.ledgers.get(id)
	if l == nil {
		l = &Ledger{ID: id, Group: g, name: name, plan: plan}
		l.Keys.Init(c.MaxKeys)
		c.ledgers.put(id, l)
	}
	return l
}

// Knows reports whether a policy or a record has the ledger with this ID.
func (c *Catalog) Knows(id string) bool { return c.ledgers.get(id) != nil }

// Ledger returns the ledger with this ID, or nil if a limit like s cannot be kept in it.
func (c *Catalog) Ledger(id string, s spec.Spec) *Ledger {
	name, rest, _ := strings.Cut(id, ":")
	_, rest, _ = strings.Cut(rest, ":")
	per, plan, _ := strings.Cut(rest, ":")
	if per == "" || !strings.Contains(scopeLetters, per[:1]) || strings.Count(per, ",") > MaxLabels {
		return nil
	}
	// What does not unescape gives another ID.
	name, _ = url.QueryUnescape(name)
	plan, _ = url.QueryUnescape(plan)
	if l := c.ledger(name, plan, s, c.group(groupID{scope: Scope(strings.Index(scopeLetters, per[:1])), labels: per[1:]})); l.ID == id {
		return l
	}
	return nil
}

// weakMap finds values for as long as something else refers to them.
type weakMap[K comparable, V any] struct {
	m    map[K]weak.Pointer[V]
	gets int // since it was last pruned
}

func (w *weakMap[K, V]) get(k K) *V {
	if w.gets++; w.gets > len(w.m)/2+64 {
		maps.DeleteFunc(w.m, func(_ K, p weak.Pointer[V]) bool { return p.Value() == nil })
		w.gets = 0
	}
	return w.m[k].Value()
}

func (w *weakMap[K, V]) put(k K, v *V) {
	if w.m == nil {
		w.m = map[K]weak.Pointer[V]{}
	}
	w.m[k] = weak.Make(v)
}
