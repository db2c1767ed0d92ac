package engine

import "github.com/weir/weir/internal/reason"

// Reason says why a request was granted or denied. Its String method gives "granted",
// "locked-out" and so on.
type Reason = reason.Reason

// The reasons.
const (
	// Granted means that the request is allowed.
	Granted = reason.Granted
	// Limited means that a limit has no room for the cost now.
	Limited = reason.Limited
	// LockedOut means that a limit's lockout is running.
	LockedOut = reason.LockedOut
	// TooCostly means that the cost is more than a limit ever grants at once.
	TooCostly = reason.TooCostly
	// Full means that the engine has no room for a new key. It is not the client's fault.
	Full = reason.Full
	// UnknownTenant means that the tenant is not listed, and there is no default plan.
	UnknownTenant = reason.UnknownTenant
	// Unavailable means that the store gave no verdict. It is not the client's fault.
	Unavailable = reason.Unavailable
	// Overloaded means that an in-flight auto limit is shedding load. It is not the client's quota.
	Overloaded = reason.Overloaded
)
