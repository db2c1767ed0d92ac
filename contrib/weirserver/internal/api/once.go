package api

import (
	"fmt"
	"net/http"

	"github.com/weir/weir/engine"
)

const (
	keyHeader = "Idempotency-Key"
	// maxKeyBytes leaves one byte of an engine's id for the keySpace.
	maxKeyBytes = 255
)

// keySpace starts the engine's id for a key, so that a caller's charge cannot use up the key of a
// payment. It is stored, and must not change.
type keySpace string

const (
	chargeKeys keySpace = "-"
	creditKeys keySpace = "+"
)

func hasKey(r *http.Request) bool { return len(r.Header[keyHeader]) > 0 }

// withKey makes req act once for r's Idempotency-Key, if r has one.
func withKey(req engine.Request, r *http.Request, space keySpace) (engine.Request, error) {
	switch keys := r.Header[keyHeader]; {
	case len(keys) == 0:
		return req, nil
	case len(keys) > 1:
		return req, fmt.Errorf("the header %s %w", keyHeader, errTwice)
	case keys[0] == "" || len(keys[0]) > maxKeyBytes:
		return req, fmt.Errorf("the header %s must have 1 to %d bytes", keyHeader, maxKeyBytes)
	default:
		return req.WithID(string(space) + keys[0]), nil
	}
}

// refuseKey refuses a key for something that would act again if repeated, and reports whether it has.
func refuseKey(w http.ResponseWriter, r *http.Request, what string) bool {
	if !hasKey(r) {
		return false
	}
	refuse(w, http.StatusBadRequest, fmt.Sprintf("%s is not safe to repeat, so leave out %s: only a charge and a credit act once for a key", what, keyHeader))
	return true
}
