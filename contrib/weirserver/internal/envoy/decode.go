package envoy

import (
	"errors"

	"google.golang.org/protobuf/proto"
)

// unreadable is the domain of a request that had text which is not UTF-8. No decoder lets that
// text in, so no caller can name this domain.
const unreadable = "\xff"

// Unmarshal is proto.Unmarshal, except that a rate limit request with text that is not UTF-8
// becomes one that is denied. A client can put such text in a header, and by default Envoy lets
// a request through on an error.
func Unmarshal(wire []byte, into proto.Message) error {
	err := proto.Unmarshal(wire, into)
	var text interface{ InvalidUTF8() bool }
	req, ok := into.(*request)
	if !ok || !errors.As(err, &text) {
		return err
	}
	req.Reset()
	req.Domain = unreadable
	return nil
}
