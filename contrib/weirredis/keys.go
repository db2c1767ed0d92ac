package weirredis

import (
	"net/url"

	"github.com/weir/weir/engine"
)

// layout is the version of the keys' names and values. Stored usage depends on both.
const layout = "1"

// The hash tag of a tenant is never empty and holds no brace, so its keys share a
// Cluster slot. Escaping also keeps a tenant, an ID and a subject from running together.
const globalTag = "g"

func tenantTag(tenant string) string { return "t" + url.QueryEscape(tenant) }

func (s *Store) key(tag string, c *engine.Check, subject string) string {
	if c.Scope == engine.ScopeSubject {
		return s.prefix + ":" + layout + ":{" + tag + "}:" + c.ID + ":" + url.QueryEscape(subject)
	}
	return s.prefix + ":" + layout + ":{" + tag + "}:" + c.ID
}

const slotCount = 16384

// slot returns a tag's Cluster slot: its CRC-16/XMODEM, modulo slotCount.
func slot(tag string) int {
	var crc uint16
	for i := range len(tag) {
		crc ^= uint16(tag[i]) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
	}
	return int(crc % slotCount)
}
