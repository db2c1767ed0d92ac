// Package trace is the log that a fleet's worker keeps of its requests.
package trace

import "encoding/binary"

// Batch is how many requests a worker makes between two writes, and so the most that a kill can hide.
const Batch = 50

const size = 8 + 8 + 4 + 2

// Request is one Take.
type Request struct {
	Began, Ended    int64  // Unix nanoseconds
	Calls           uint32 // to the store, by this worker so far
	Allowed, Failed bool
}

// Append adds r to a log.
func (r Request) Append(log []byte) []byte {
	log = binary.LittleEndian.AppendUint64(log, uint64(r.Began))
	log = binary.LittleEndian.AppendUint64(log, uint64(r.Ended))
	log = binary.LittleEndian.AppendUint32(log, r.Calls)
	return append(log, bit(r.Allowed), bit(r.Failed))
}

func bit(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// Parse returns the whole requests in a log.
func Parse(log []byte) []Request {
	all := make([]Request, 0, len(log)/size)
	for ; len(log) >= size; log = log[size:] {
		all = append(all, Request{
			Began: int64(binary.LittleEndian.Uint64(log)), Ended: int64(binary.LittleEndian.Uint64(log[8:])),
			Calls: binary.LittleEndian.Uint32(log[16:]), Allowed: log[20] == 1, Failed: log[21] == 1,
		})
	}
	return all
}
