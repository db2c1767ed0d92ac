package usage

// Together runs f, whose changes to the records and to Detached are saved together or not at all.
// f must not call Together, or wait for a save.
func (u *Records) Together(f func()) {
	u.saving.RLock()
	defer u.saving.RUnlock()
	f()
}
