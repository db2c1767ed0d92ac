package state

import (
	"fmt"
	"time"
)

// The range of a limit's period.
const (
	minPeriod = time.Microsecond
	MaxPeriod = 3660 * 24 * time.Hour
)

// CheckPeriod reports a period that no algorithm accepts.
func CheckPeriod(per time.Duration) error {
	if per < minPeriod || per > MaxPeriod {
		return fmt.Errorf("period must be from %v to %d days, got %v", minPeriod, MaxPeriod/(24*time.Hour), per)
	}
	return nil
}

// CheckRate reports a bad period, or an n outside 0 to most.
func CheckRate(n int64, per time.Duration, most uint64) error {
	if err := CheckPeriod(per); err != nil {
		return err
	}
	return CheckN(n, most)
}

// CheckN reports an n outside 0 to most.
func CheckN(n int64, most uint64) error {
	if n < 0 {
		return fmt.Errorf("n must not be negative, got %d", n)
	}
	if uint64(n) > most {
		return fmt.Errorf("n is too large: the largest for this algorithm and period is %d", most)
	}
	return nil
}
