package engine

// AnyInLine lets a test see a waiter that has been left behind.
func (e *Engine) AnyInLine() bool { return e.queues.Any() }

// HoldsSlots lets a test see which Results must be finished.
func (res *Result) HoldsSlots() bool { return res.grant.ticket != nil }

// Sweep lets a test choose when idle keys are dropped.
func (e *Engine) Sweep() { e.records.Sweep() }
