package engine

import "time"

// GrantAction is what OpGrants asks for.
type GrantAction uint8

// The actions.
const (
	// GrantKeep stores a new grant, with its Body and the state Next, until its time is up after TTL.
	// The Call's Checks are its slots, which must be held for that long without this replica.
	GrantKeep GrantAction = iota + 1
	// GrantFind sets the Body of the grant with this ID, and notes that it is Attached. The Call has no
	// Tenant. The Body stays empty if the grant has ended, or its time is up.
	GrantFind
	// GrantExtend gives a grant that GrantFind would find a new Body and TTL, also for its slots. For any
	// other, it clears the Body.
	GrantExtend
	// GrantDue sets Due to some of the grants whose time is up, with their ID, Body and Attached. It leaves
	// those out for some seconds afterwards. An Engine asks twice a second, so it must be cheap.
	GrantDue
)

// GrantCall is the part of a Call that concerns a detached grant. A grant has a body and a state,
// which are bytes that a Store does not read. A Store that keeps grants needs FeatureOnce too.
//
// An OpSettle or OpFinish with a GrantCall has no Action, and may have no Checks. If the grant's
// state is State, the store carries the Call out and makes the state Next, in one step. Otherwise it
// sets State and Call.Repeated, and does nothing. The state of an unknown grant is empty.
type GrantCall struct {
	Action      GrantAction
	ID, Body    string
	State, Next string
	// Ends is set if the change of state ends the grant. The store then keeps only Next, for TTL.
	Ends     bool
	TTL      time.Duration
	Attached bool
	Due      []GrantCall
}
