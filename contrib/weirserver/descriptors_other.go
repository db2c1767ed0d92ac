//go:build !unix

package main

// descriptorLimit leaves it to memory to bound the connections.
func descriptorLimit() int { return 1 << 30 }
