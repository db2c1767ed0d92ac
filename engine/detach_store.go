package engine

// GrantCall is what OpGrants asks for.
type GrantCall struct{}
