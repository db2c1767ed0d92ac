package engine

// TenantCall is what OpTenants asks for.
type TenantCall struct{}
