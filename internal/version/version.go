// Package version tells weir's commands what they were built from.
package version

import (
	"runtime"
	"runtime/debug"
)

// String returns the main module's version and Go's, such as "v1.2.0 (go1.26.1)". A build from
// a checkout may have "(devel)" for the first.
func String() string {
	module := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		module = info.Main.Version
	}
	return module + " (" + runtime.Version() + ")"
}
