//go:build !linux || !amd64 || !gc || purego

package clock

func ticks() uint64 { return 0 }

func kernelTrustsTicks() bool { return false }
