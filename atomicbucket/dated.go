package atomicbucket

import "github.com/weir/weir/internal/state"

// These implement state.Dated. A Mark stands for the time at which the debt that its grant left has drained.

func (b *bucket) TimeOf(r state.Receipt) (int64, bool) {
	if r.Mark < state.First || r.Mark >= frozen {
		return 0, false
	}
	return min(b.gate.PerNano.Reach(r.Mark-state.First), state.Horizon), true
}

func (b *bucket) MarkAt(t int64) uint64 { return b.tick(min(max(t, 0), state.Horizon)) }
