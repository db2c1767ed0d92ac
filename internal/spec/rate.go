package spec

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"time"

	"github.com/weir/weir/internal/state"
)

// The range of a positive rate, in units a second.
const (
	leastRate = float64(time.Second) / float64(state.MaxPeriod)
	mostRate  = state.MaxTicksPerNano * float64(time.Second)
)

// PerSecond returns the token bucket for a rate. For a rate that is out of range, it returns a
// Limit with no Algorithm, whose N holds the rate's bits for Builder.Meter to report.
func PerSecond(rate float64, burst int64) Limit {
	if rate >= math.MaxFloat64 {
		return NoLimit()
	}
	if inRange := rate == 0 || rate >= leastRate && rate <= mostRate; !inRange {
		return Limit{N: int64(math.Float64bits(rate))}
	}
	for seconds := 1.0; seconds <= 1000; seconds++ {
		if n := math.Round(rate * seconds); n/seconds == rate {
			return Limit{Algorithm: TokenBucket, N: int64(n), Period: time.Duration(seconds) * time.Second, Burst: burst}
		}
	}
	// The period is a second or more, so rounding it changes the rate by under a part in a billion.
	n := math.Ceil(rate)
	period := time.Duration(math.Round(n / rate * float64(time.Second)))
	return Limit{Algorithm: TokenBucket, N: int64(n), Period: min(period, state.MaxPeriod), Burst: burst}
}

// NoLimit returns the Limit that the text "unlimited" stands for.
func NoLimit() Limit { return Limit{Algorithm: Unlimited, Period: time.Second} }

// rateError explains a Limit that PerSecond has refused.
func (s *Limit) rateError() error {
	return fmt.Errorf("a rate must be 0, or from %.2g to %g a second, or +Inf for no limit, got %v",
		leastRate, mostRate, math.Float64frombits(uint64(s.N)))
}

var decimal = regexp.MustCompile(`^\d+\.\d+$`)

// parseN reads the n of a limit's text, as so many units in so many periods: 2.5 is 5 in 2.
func parseN(text string) (units, periods int64, err error) {
	if !decimal.MatchString(text) {
		units, err = parseCount("n", text)
		return units, 1, err
	}
	n, _ := new(big.Rat).SetString(text) // it reads every decimal
	if !n.Num().IsInt64() || !n.Denom().IsInt64() {
		return 0, 0, fmt.Errorf("n %s has too many digits", text)
	}
	return n.Num().Int64(), n.Denom().Int64(), nil
}

// stretch makes the period so many times as long. Only a bucket means the same afterwards: a
// window of 5/2s would let 5 through in one second, which 2.5/s does not promise.
func (s *Limit) stretch(periods int64) error {
	switch {
	case periods == 1:
		return nil
	case !s.Books():
		return fmt.Errorf("n must be a whole number for %s: only a bucket takes a fraction", s.Algorithm)
	case s.Period <= 0:
		return state.CheckPeriod(s.Period)
	case periods > int64(state.MaxPeriod/s.Period):
		return fmt.Errorf("n has too many decimal places for its period: write whole units in a longer one, such as %q", "1/3s")
	}
	s.Period *= time.Duration(periods)
	return nil
}
