package engine

import (
	"fmt"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/table"
)

// Request is one call to be decided. Requests built by the same calls are equal.
type Request struct {
	// Subject is a user, API key or address within the tenant. The empty Subject
	// is one like any other. Tenant and Subject may each be up to 4,096 bytes.
	// Route is a path, which may follow a method as in "GET /users".
	Tenant, Subject, Route string
	// Cost is charged to the weighted limits that name no cost. 0 means 1.
	Cost int64
	// Method is the request's, unless Route has one other than a GET for a HEAD. With none,
	// every method in a
	// limit's routes matches, and none in its except_routes.
	Method string

	extras plan.Extras
}

// With returns r with a label, or with a new value for one. A ninth label, or one over
// 4,096 bytes, makes every call with the Request return weir.ErrInvalid. Each new value
// of a label that a limit is per is a new allowance, so pass only values that you have checked.
// The first three labels allocate nothing.
//
// A label that the policy does not declare is ignored. But one that is nearly a declared label
// which r lacks, such as "IP" for "ip", is weir.ErrInvalid. The same goes for WithCost.
func (r Request) With(label, value string) Request {
	r.extras.SetLabel(label, value)
	return r
}

// WithCost returns r with a named cost, or with a new value for one. A fifth, or a negative
// one, makes every call with the Request return weir.ErrInvalid.
func (r Request) WithCost(name string, n int64) Request {
	r.extras.SetCost(name, n)
	return r
}

// WithID returns r with an id, of 1 to 256 bytes. A Charge or a Credit then acts once for that
// tenant and id, for 24 hours, across replicas and restarts. A repeat does nothing and returns nil,
// whatever its cost or limit. Ids count as keys: at the bound, a call with a new one does nothing,
// and its error matches weir.ErrTableFull.
//
// Take, Wait and Reset cannot act once, so with an id they return weir.ErrInvalid.
func (r Request) WithID(id string) Request {
	r.extras.SetID(id)
	return r
}

// NamedCost returns a cost that WithCost has set, or 0.
func (r Request) NamedCost(name string) int64 {
	if !r.extras.Valid() {
		return 0
	}
	return r.extras.Cost(name)
}

func (r *Request) valid() bool {
	return r.Cost >= 0 && max(len(r.Tenant), len(r.Subject)) <= table.MaxKeyLen && r.extras.Valid()
}

func checkRequest(r *Request) error {
	switch {
	case r.Cost < 0:
		return fmt.Errorf("engine: the cost is %d: %w", r.Cost, weir.ErrInvalid)
	case !r.extras.Valid():
		return fmt.Errorf("engine: %w: %w", r.extras.Err(), weir.ErrInvalid)
	case len(r.Tenant) > table.MaxKeyLen:
		return fmt.Errorf("engine: the tenant has %d bytes, and the most is %d: %w", len(r.Tenant), table.MaxKeyLen, weir.ErrInvalid)
	case len(r.Subject) > table.MaxKeyLen:
		return fmt.Errorf("engine: the subject has %d bytes, and the most is %d: %w", len(r.Subject), table.MaxKeyLen, weir.ErrInvalid)
	}
	return nil
}
