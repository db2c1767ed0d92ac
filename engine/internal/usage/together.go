package usage

// Together runs f, whose changes to the records and to Detached are saved together or not at all.
// f must not call Together, or wait for a save.
func (u *Records) Together(f func()) {
	u.saving.RLock()
	defer u.saving.RUnlock()
	f()
	if u.tracker != nil {
		u.tracker.wake() // Detached leaves no marks
	}
}

// Cut runs f while no Together is under way.
func (u *Records) Cut(f func()) {
	u.saving.Lock()
	defer u.saving.Unlock()
	f()
}
