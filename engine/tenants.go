package engine

import "github.com/puzpuzpuz/xsync/v3"

// shortID holds an id of up to 39 bytes, a UUID for one, and then its length.
type shortID [40]byte

// tenants maps the listed tenants to their bindings. A short id is kept in its
// entry, which saves a lookup the cache miss on a string's bytes.
type tenants struct {
	short *xsync.MapOf[shortID, *binding]
	long  *xsync.MapOf[string, *binding]
}

func newTenants(size int) *tenants {
	return &tenants{xsync.NewMapOf[shortID, *binding](xsync.WithPresize(size)), xsync.NewMapOf[string, *binding]()}
}

func shorten(id string) (short shortID, ok bool) {
	short[len(short)-1] = byte(copy(short[:], id))
	return short, len(id) < len(short)
}

func (t *tenants) Load(id string) (*binding, bool) {
	if short, ok := shorten(id); ok {
		return t.short.Load(short)
	}
	return t.long.Load(id)
}

func (t *tenants) Store(id string, b *binding) {
	if short, ok := shorten(id); ok {
		t.short.Store(short, b)
	} else {
		t.long.Store(id, b)
	}
}

func (t *tenants) Delete(id string) {
	if short, ok := shorten(id); ok {
		t.short.Delete(short)
	} else {
		t.long.Delete(id)
	}
}

// Range calls f for each tenant until it returns false.
func (t *tenants) Range(f func(id string, b *binding) bool) {
	more := true
	t.short.Range(func(short shortID, b *binding) bool {
		more = f(string(short[:short[len(short)-1]]), b)
		return more
	})
	if more {
		t.long.Range(f)
	}
}
