package state

// Dated is an Algorithm whose Marks stand for times. A Mark means nothing under another origin, but
// its time can be carried there.
type Dated interface {
	// TimeOf returns the time that a Receipt's Mark stands for, and whether it stands for any.
	TimeOf(r Receipt) (t int64, ok bool)
	// MarkAt returns a Mark that serves a refund as well as one that stands for t, which may be negative.
	MarkAt(t int64) uint64
}
