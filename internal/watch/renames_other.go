//go:build !linux

package watch

// renames knows of none on this system, so a renamed file waits as any other does.
type renames struct{}

func newRenames() *renames                         { return nil }
func (*renames) update([]version, map[string]bool) {}
func (*renames) close()                            {}
