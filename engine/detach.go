package engine

import "github.com/weir/weir/engine/internal/usage"

// grants is an Engine's side of detached grants.
type grants struct {
	ids usage.IDs
}

func (e *Engine) startGrants() {}

func (e *Engine) stopGrants() {}
