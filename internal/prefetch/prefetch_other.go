//go:build !(amd64 || arm64) || !gc || purego

package prefetch

// Lines does nothing on this platform.
func Lines(*uint64, int) {}
