package engine

// SavedGrants lets a test see the bytes that a snapshot would have.
func (e *Engine) SavedGrants() map[string]string { return e.records.Detached.All() }

// RestoreGrant lets a test take up fixed bytes, as if a snapshot had them.
func (e *Engine) RestoreGrant(id, saved string) {
	e.records.Detached.Set(id, saved)
	e.restoreGrants()
}
