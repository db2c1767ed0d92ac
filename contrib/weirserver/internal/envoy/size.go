package envoy

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
)

// A tally counts a request's parts before it is decoded. An empty descriptor is 2 bytes on the
// wire and over 100 in memory, so a bound on bytes is not enough.
type tally struct {
	descriptors, entries int
	latest               int // entries in the latest descriptor
	widest, widestAt     int // the most entries in one descriptor, and its number
}

func (t *tally) addDescriptor() {
	t.descriptors++
	t.latest = 0
}

func (t *tally) addEntry() {
	t.entries++
	t.latest++
	if t.latest > t.widest {
		t.widest, t.widestAt = t.latest, t.descriptors
	}
}

func (t *tally) check() error {
	if t.descriptors > maxDescriptors {
		return status.Errorf(codes.InvalidArgument, "the request has %d descriptors, and the most is %d", t.descriptors, maxDescriptors)
	}
	if t.widest > maxEntries {
		return status.Errorf(codes.InvalidArgument, "descriptor %d has %d entries, and the most is %d", t.widestAt, t.widest, maxEntries)
	}
	return nil
}

// CheckWire refuses an encoded RateLimitRequest that has too many descriptors or entries, and
// otherwise returns how many it has of both. It leaves other mistakes to the decoder.
func CheckWire(wire []byte) (items int, err error) {
	const descriptorsField, entriesField = 2, 1
	var t tally
	eachMessage(wire, descriptorsField, func(descriptor []byte) {
		t.addDescriptor()
		eachMessage(descriptor, entriesField, func([]byte) { t.addEntry() })
	})
	return t.descriptors + t.entries, t.check()
}

// eachMessage visits the values of a repeated field, up to the first malformed byte.
func eachMessage(wire []byte, field protowire.Number, visit func([]byte)) {
	for len(wire) > 0 {
		number, kind, size := protowire.ConsumeField(wire)
		if size < 0 {
			return
		}
		if number == field && kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(wire)
			value, _ := protowire.ConsumeBytes(wire[tagSize:])
			visit(value)
		}
		wire = wire[size:]
	}
}

// checkJSON is CheckWire for JSON. A request's only arrays are its descriptors and their entries.
func checkJSON(text []byte) error {
	const descriptorDepth, entryDepth = 3, 5 // {"descriptors": [{"entries": [{
	var t tally
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch b := text[i]; {
		case b == '"':
			quoted = !quoted
		case quoted:
			if b == '\\' {
				i++
			}
		case b == '}' || b == ']':
			depth--
		case b == '{' || b == '[':
			depth++
			switch depth {
			case descriptorDepth:
				t.addDescriptor()
			case entryDepth:
				t.addEntry()
			}
		}
	}
	return t.check()
}
