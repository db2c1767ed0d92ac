// Package reason names the outcomes of a request, for the engine and for what speaks for it.
package reason

// Reason says why a request was granted or denied.
type Reason uint8

// The reasons, which package engine describes. The zero Reason is a denial.
const (
	Limited Reason = iota
	Granted
	LockedOut
	TooCostly
	Full
	UnknownTenant
	Unavailable
	Overloaded
	// Count is how many reasons there are.
	Count int = iota
)

// String returns the name that metrics and replies use, such as "locked-out".
func (r Reason) String() string {
	names := [Count]string{
		Limited:       "limited",
		Granted:       "granted",
		LockedOut:     "locked-out",
		TooCostly:     "too-costly",
		Full:          "full",
		UnknownTenant: "unknown-tenant",
		Unavailable:   "unavailable",
		Overloaded:    "overloaded",
	}
	if int(r) >= Count {
		return "invalid"
	}
	return names[r]
}
