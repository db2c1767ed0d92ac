package engine

// AnyInLine lets a test see a waiter that has been left behind.
func (e *Engine) AnyInLine() bool { return e.lines.Any() }
