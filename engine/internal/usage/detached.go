package usage

import (
	"maps"
	"sync"
)

// Detached holds the grants that are detached, each as bytes under its id. Snapshots and the
// journal keep those as they are. It is safe for concurrent use.
type Detached struct {
	mu      sync.Mutex
	grants  map[string]string
	changed map[string]bool // nil until Changed is first called
}

// Get returns a grant, or "".
func (d *Detached) Get(id string) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.grants[id]
}

// Set sets a grant. An empty one removes it.
func (d *Detached) Set(id, grant string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.grants == nil {
		d.grants = map[string]string{}
	}
	d.grants[id] = grant
	if grant == "" {
		delete(d.grants, id)
	}
	if d.changed != nil {
		d.changed[id] = true
	}
}

// All returns a copy of every grant.
func (d *Detached) All() map[string]string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.grants)
}

// Changed returns the grants that were set since its last call, with "" for those that were removed.
func (d *Detached) Changed() map[string]string {
	d.mu.Lock()
	defer d.mu.Unlock()
	changed := make(map[string]string, len(d.changed))
	for id := range d.changed {
		changed[id] = d.grants[id]
	}
	d.changed = map[string]bool{}
	return changed
}
