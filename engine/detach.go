package engine

// grants is an Engine's side of detached grants.
type grants struct{}

func (e *Engine) startGrants() {}

func (e *Engine) stopGrants() {}
