package weirredis

import (
	"container/list"
	"context"
)

// queue holds waiting scripts, and gives tenants turns. A job leaves when its call gives
// up, so the calls under way bound its length.
type queue struct {
	lines map[string]*line
	turns list.List // of *line, none empty
}

// line is one tenant's jobs, oldest first.
type line struct {
	tenant string
	jobs   list.List
	turn   *list.Element
}

type job struct {
	ctx    context.Context // for the client's hooks
	cmds   []once
	size   int
	shares bool
	done   chan struct{} // closed when cmds have their outcomes
	line   *line         // nil once it has left
	place  *list.Element
}

func (q *queue) push(ctx context.Context, t trip, cmds []once, size int) *job {
	l := q.lines[t.tenant]
	if l == nil {
		if q.lines == nil {
			q.lines = map[string]*line{}
		}
		l = &line{tenant: t.tenant}
		q.lines[t.tenant], l.turn = l, q.turns.PushBack(l)
	}
	j := &job{ctx: ctx, cmds: cmds, size: size, shares: t.shares, done: make(chan struct{}), line: l}
	j.place = l.jobs.PushBack(j)
	return j
}

func (q *queue) empty() bool { return q.turns.Len() == 0 }

// remove reports whether j was still waiting.
func (q *queue) remove(j *job) bool {
	l := j.line
	if l == nil {
		return false
	}
	j.line = nil
	l.jobs.Remove(j.place)
	if l.jobs.Len() == 0 {
		q.turns.Remove(l.turn)
		delete(q.lines, l.tenant)
	}
	return true
}

// pop takes the jobs for one pipeline.
func (q *queue) pop() (batch []*job, size int) {
	for lines := q.turns.Len(); lines > 0 && len(batch) < maxBatch && size < maxTripSize; lines-- {
		l := q.turns.Front().Value.(*line)
		q.turns.MoveToBack(l.turn)
		for range min(l.jobs.Len(), maxShare, maxBatch-len(batch)) {
			j := l.jobs.Front().Value.(*job)
			q.remove(j)
			batch = append(batch, j)
			size += j.size
			if size >= maxTripSize {
				break
			}
		}
	}
	return batch, size
}
