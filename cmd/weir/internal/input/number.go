package input

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

var (
	errNotNumber = errors.New("is not a number")
	errNegative  = errors.New("is negative")
	errTooLarge  = errors.New("is too large")
	errFraction  = errors.New("is not a whole number")
	errMark      = fmt.Errorf("%w: its mark could separate thousands or decimals; save the column as plain digits", errAmbiguous)
	errRounded   = fmt.Errorf("%w: a spreadsheet has rounded it; save the column with all its digits", errAmbiguous)

	plainNumber = regexp.MustCompile(`^(\d*)(?:[.,](\d*))?(?:[eE]([-+]?\d{1,3}))?$`)
	// Groups of three digits, then a fraction after a different mark.
	groupedNumbers = []*regexp.Regexp{
		regexp.MustCompile(`^([1-9]\d{0,2}(?:,\d{3})+)(?:\.(\d*))?$`),
		regexp.MustCompile(`^([1-9]\d{0,2}(?:\.\d{3})+)(?:,(\d*))?$`),
		regexp.MustCompile(`^([1-9]\d{0,2}(?:[ '’_\x{A0}\x{202F}\x{2009}]\d{3})+)(?:[.,](\d*))?$`),
	}
	loneMark = regexp.MustCompile(`^[1-9]\d{0,2}([.,])\d{3}$`)
)

// decimal is digits x 10^exp. Floats would move a time across a window's edge.
type decimal struct {
	digits string
	exp    int
}

// parseDecimal reads a number as people write it. Only the caller can say what
// the lone mark in 1,234 or 1.234 is: it names the one that it takes for
// thousands and those that it takes for decimals. Any other is ambiguous.
func parseDecimal(s, thousands, decimals string) (decimal, error) {
	whole, fraction, _ := strings.Cut(s, ".")
	if whole != "" && (len(whole) > 3 || len(fraction) != 3) && allDigits(whole) && allDigits(fraction) {
		return decimal{whole + fraction, -len(fraction)}, nil
	}
	s, negative := strings.CutPrefix(strings.TrimPrefix(s, "+"), "-")
	d, err := parseUnsigned(s, thousands, decimals)
	if negative && !errors.Is(err, errNotNumber) {
		return d, errNegative
	}
	return d, err
}

func parseUnsigned(s, thousands, decimals string) (decimal, error) {
	lone := loneMark.FindStringSubmatch(s)
	if lone == nil || lone[1] == thousands {
		for _, grouped := range groupedNumbers {
			if m := grouped.FindStringSubmatch(s); m != nil {
				return decimal{strings.Map(keepDigit, s), -len(m[2])}, nil
			}
		}
	} else if !strings.Contains(decimals, lone[1]) {
		return decimal{}, errMark
	}
	m := plainNumber.FindStringSubmatch(s)
	if m == nil || m[1]+m[2] == "" {
		return decimal{}, errNotNumber
	}
	exp, _ := strconv.Atoi(m[3]) // 0 if there is none
	return decimal{m[1] + m[2], exp - len(m[2])}, nil
}

func keepDigit(r rune) rune {
	if r < '0' || r > '9' {
		return -1
	}
	return r
}

func allDigits(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return keepDigit(r) < 0 })
}

// scaled returns d x 10^shift rounded down, and whether that is exact.
func (d decimal) scaled(shift int) (n int64, exact bool, err error) {
	point := len(d.digits) + d.exp + shift
	for i := range point {
		var digit int64
		if i < len(d.digits) {
			digit = int64(d.digits[i] - '0')
		}
		if n > (math.MaxInt64-digit)/10 {
			return 0, false, errTooLarge
		}
		n = n*10 + digit
	}
	dropped := d.digits[min(max(point, 0), len(d.digits)):]
	return n, strings.Trim(dropped, "0") == "", nil
}

// parseCost reads a cell of a table whose separator is sep. Where commas
// separate the cells, they are not also the decimal mark.
func parseCost(cell []byte, sep byte) (int64, error) {
	thousands := ""
	if sep == ',' {
		thousands = ","
	}
	d, err := parseDecimal(string(cell), thousands, "")
	if err != nil {
		return 0, err
	}
	n, exact, err := d.scaled(0)
	if err == nil && !exact {
		return 0, errFraction
	}
	return n, err
}
