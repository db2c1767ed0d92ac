//go:build !linux

package redistest

import "syscall"

// endWithParent does nothing here: only a test's cleanup ends its servers.
func endWithParent() *syscall.SysProcAttr { return nil }
