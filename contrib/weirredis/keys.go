package weirredis

import (
	"net/url"

	"github.com/weir/weir/engine"
)

// layout is the version of the keys' names and values. Stored usage depends on both.
const layout = "1"

// The hash tag of a tenant is never empty and holds no brace, so its keys share a
// Cluster slot. Escaping also keeps a tenant, an ID, a subject and labels from running together.
const globalTag = "g"

func tenantTag(tenant string) string { return "t" + url.QueryEscape(tenant) }

func (s *Store) key(tag string, c *engine.Check, subject string) string {
	if c.Scope == engine.ScopeGlobal {
		tag = globalTag
	}
	key := s.prefix + ":" + layout + ":{" + tag + "}:" + c.ID
	if c.Scope == engine.ScopeSubject {
		key += ":" + url.QueryEscape(subject)
	}
	for _, value := range c.Labels {
		key += ":" + url.QueryEscape(value)
	}
	return key
}
