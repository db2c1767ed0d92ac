package redistest

import "syscall"

// endWithParent has the kernel kill a server whose test has timed out or been killed, and so runs no cleanup.
func endWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
