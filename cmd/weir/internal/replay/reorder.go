package replay

// request is a row that waits for its turn.
type request struct {
	time      int64
	line      int // file and line break ties; negated if the file is read from its end
	file, key int32
	cost      int64
	route     string
	extras    *extras // nil if the row had none
}

func (a *request) before(b *request) bool {
	if a.time != b.time {
		return a.time < b.time
	}
	return a.file < b.file || a.file == b.file && a.line < b.line
}

// reorder sorts requests. Most come in order, and pass through a queue; the rest go into
// a heap. That is not container/heap, which would allocate for every row.
type reorder struct {
	sorted queue[request]
	heap   []request
}

func (o *reorder) push(req request) {
	if o.sorted.size == 0 || !req.before(o.sorted.at(o.sorted.size-1)) {
		o.sorted.push(req)
		return
	}
	o.heap = append(o.heap, req)
	h := o.heap
	for i := len(h) - 1; i > 0 && h[i].before(&h[(i-1)/2]); i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
}

// pop removes the earliest request, if it is before bound.
func (o *reorder) pop(bound *request) (request, bool) {
	h := o.heap
	if o.sorted.size > 0 && (len(h) == 0 || o.sorted.at(0).before(&h[0])) {
		if !o.sorted.at(0).before(bound) {
			return request{}, false
		}
		return o.sorted.pop(), true
	}
	if len(h) == 0 || !h[0].before(bound) {
		return request{}, false
	}
	first := h[0]
	h[0] = h[len(h)-1]
	h = h[:len(h)-1]
	for i, child := 0, 1; child < len(h); i, child = child, 2*child+1 {
		if child+1 < len(h) && h[child+1].before(&h[child]) {
			child++
		}
		if !h[child].before(&h[i]) {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	o.heap = h
	return first, true
}
