package ring

import "github.com/weir/weir/internal/state"

// These implement state.Dated. A Mark stands for a time in the window that was charged, and a log's
// for the time of its entry. The charge may have read the clock after its Receipt did.

func (f *fixed) TimeOf(r state.Receipt) (int64, bool) {
	return max(r.At, f.start(r.Mark/f.gate.Scale)), r.Mark != 0
}

func (f *fixed) MarkAt(t int64) uint64 { return f.index(t) * f.gate.Scale }

func (p *paced) TimeOf(r state.Receipt) (int64, bool) { return p.count.TimeOf(r) }
func (p *paced) MarkAt(t int64) uint64                { return p.count.MarkAt(t) }

func (k *kept) TimeOf(r state.Receipt) (int64, bool) { return k.count.TimeOf(r) }
func (k *kept) MarkAt(t int64) uint64                { return k.count.MarkAt(t) }

func (r *sliding) TimeOf(receipt state.Receipt) (int64, bool) {
	return max(receipt.At, r.grid.Start(r.window(receipt.Mark))), receipt.Mark != 0
}

func (r *sliding) MarkAt(t int64) uint64 { return r.counter(r.grid.Index(t), 0) }

func (*log) TimeOf(r state.Receipt) (int64, bool) { return int64(r.Mark), true }
func (*log) MarkAt(t int64) uint64                { return uint64(t) }
