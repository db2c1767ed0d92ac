package fair

import "time"

// Bucket shares a token bucket.
type Bucket struct{}

// NewBucket returns a Bucket for n units in each period.
func NewBucket(_ int64, _ time.Duration, _ int64, _ int) *Bucket { return new(Bucket) }

// Admit returns 0 if who may have a cost that would leave so many units, and otherwise how long to wait.
func (b *Bucket) Admit(_ Who, _, _, _ int64, _ bool) (wait int64) { return 0 }

// Charge adds units to what who has had, or takes negative ones off.
func (b *Bucket) Charge(Who, int64) {}
