// Package snapshot reads and writes the file in which an engine keeps its usage.
// docs/snapshots.md gives the format.
package snapshot

import (
	"errors"
	"fmt"
)

const (
	magic        = "weirsnap"
	version      = 1
	prefixSize   = len(magic) + 4
	checksumSize = 8

	maxText    = 48 << 10 // a key of a tenant, a subject and 8 labels fits
	maxEntries = 100_000  // the longest sliding log
	bufferSize = 64 << 10
)

// The byte that starts each record.
const (
	tagSettings  = 'S'
	tagTenant    = 'T'
	tagLedger    = 'L'
	tagAllowance = 'A'
	tagKey       = 'K'
	tagEnd       = 'E'
)

// Allowance is a limit that usage was counted under. Records refer to it by
// number, from 1.
type Allowance struct {
	Limit, Zone string
	BillingDay  int
}

// ErrDamaged is matched by the error for a file that no Writer could have made.
var ErrDamaged = errors.New("the file is damaged")

// Damaged returns an ErrDamaged with its cause.
func Damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}
