package replay

// queue is first in, first out. It reuses its memory, so a steady replay allocates none.
type queue[T any] struct {
	items       []T // a power of two of them
	start, size int
}

func (q *queue[T]) at(i int) *T { return &q.items[(q.start+i)&(len(q.items)-1)] }

func (q *queue[T]) push(item T) {
	if q.size == len(q.items) {
		grown := make([]T, max(2*q.size, 16))
		copy(grown[copy(grown, q.items[q.start:]):], q.items[:q.start])
		q.items, q.start = grown, 0
	}
	*q.at(q.size) = item
	q.size++
}

func (q *queue[T]) pop() T {
	item := *q.at(0)
	q.start, q.size = (q.start+1)&(len(q.items)-1), q.size-1
	return item
}
