package remote

import (
	"context"
	"time"
)

// syncPoll is how often a Sync looks at its debts.
const syncPoll = 5 * time.Millisecond

// Sync returns when all that was owed at its start has been paid, or has stopped counting. Otherwise
// it returns ctx's error.
func (r *Remote) Sync(ctx context.Context) error {
	debts := r.owed.unpaid()
	for len(debts) > 0 {
		if debts[0].isPaid() {
			debts = debts[1:]
			continue
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(syncPoll):
		}
	}
	return nil
}

func (d *debt) isPaid() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.queued
}
