package suggest

import (
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/ratio"
)

// Share is a part of the clients, in millionths of a percent, so that 99.9% of 1,000 is 999.
type Share uint64

// Percent is a Share of one in a hundred.
const Percent Share = 1e6

var percentage = regexp.MustCompile(`^(\d{1,3})(?:\.(\d{1,6}))?(%?)$`)

// ParseShare reads a percentage, such as 99.9 or 99.9%.
func ParseShare(text string) (Share, error) {
	var s Share
	m := percentage.FindStringSubmatch(strings.TrimSpace(text))
	if m != nil {
		n, _ := strconv.ParseUint(m[1]+(m[2] + "000000")[:6], 10, 64) // nine digits at most
		s = Share(n)
	}
	switch {
	case s == 0 || s > 100*Percent:
		return 0, errors.New("want a percentage above 0 and up to 100, with at most six decimals, such as 99.9")
	case s <= Percent && m[3] == "":
		return 0, errors.New("it could be a fraction or a percentage: write it with %, as in 99%")
	}
	return s, nil
}

// countOf rounds up.
func (s Share) countOf(clients int64) int64 {
	return int64(ratio.Ceil(uint64(clients), uint64(s), uint64(100*Percent)))
}

func (s Share) percent() float64 { return float64(s) / float64(Percent) }
