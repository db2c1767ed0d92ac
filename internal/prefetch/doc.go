// Package prefetch starts loading memory without waiting for it. A plain load
// will not do: reading the clock waits for every load before it.
package prefetch
