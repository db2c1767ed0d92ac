//go:build (amd64 || arm64) && gc && !purego

package prefetch

// Lines asks for n cache lines, the first of which holds *p. They need not all
// be mapped. n must be positive.
//
//go:noescape
func Lines(p *uint64, n int)
