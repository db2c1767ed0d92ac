package engine

// TenantCall is what OpTenants asks for.
type TenantCall struct{}

// tenants is an Engine's side of the tenants in its store.
type tenants struct{}

func (e *Engine) startTenants() error { return nil }

func (e *Engine) stopTenants() {}
