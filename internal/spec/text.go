package spec

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	maxText      = 256
	defaultSlots = 10
	day          = 24 * time.Hour
)

// option returns the name of an algorithm's option, which may be empty, and
// whether the algorithm exists.
func option(a Algorithm) (name string, known bool) {
	switch a {
	case TokenBucket:
		return "burst", true
	case LeakyBucket:
		return "capacity", true
	case SlidingWindow:
		return "slots", true
	case WarmUp:
		return "warmup", true
	}
	return "", a == FixedWindow || a == SlidingLog
}

// String returns the text form, with the algorithm and its option in full.
func (s Spec) String() string {
	if s.Algorithm == "" {
		return "invalid"
	}
	text := fmt.Sprintf("%s %d/%s", s.Algorithm, s.N, formatPeriod(s.Period))
	switch name, _ := option(s.Algorithm); {
	case s.Algorithm == WarmUp:
		return text + " " + name + "=" + formatDuration(time.Duration(s.Option))
	case name != "":
		return text + " " + name + "=" + strconv.FormatInt(s.Option, 10)
	}
	return text
}

func formatPeriod(d time.Duration) string {
	text := formatDuration(d)
	if d == time.Millisecond || d == time.Second || d == time.Minute || d == time.Hour || d == day {
		return text[1:]
	}
	return text
}

// formatDuration uses the largest unit that divides d.
func formatDuration(d time.Duration) string {
	for _, name := range [...]string{"d", "h", "m", "s", "ms", "us"} {
		if u := unit(name); d != 0 && d%u == 0 {
			return strconv.FormatInt(int64(d/u), 10) + name
		}
	}
	return strings.Replace(d.String(), "µ", "u", 1)
}

// unit returns the length of a named unit, or 0.
func unit(name string) time.Duration {
	switch name {
	case "us":
		return time.Microsecond
	case "ms", "millisecond", "milliseconds":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return day
	}
	return 0
}

// slack matches the spaces that carry no meaning: round / and =, and between a
// count and a spelt-out unit.
var slack = regexp.MustCompile(`\s*([/=])\s*|(\d)\s+((?:ms|s|m|h|d|(?:millisecond|second|sec|minute|min|hour|hr|day)s?)\b)`)

// Fields splits a limit's text into lower-case words.
func Fields(text string) ([]string, error) {
	if len(text) > maxText {
		return nil, fmt.Errorf("limit is %d bytes long: the most is %d", len(text), maxText)
	}
	return strings.Fields(slack.ReplaceAllString(strings.ToLower(text), "$1$2$3")), nil
}

// Parse reads "[algorithm] n/period [option=value]", and checks its range.
func Parse(text string) (Spec, error) {
	fields, err := Fields(text)
	if err != nil {
		return Spec{}, err
	}
	s, err := parseFields(fields)
	if err != nil {
		return Spec{}, fmt.Errorf("limit %q: %w", text, err)
	}
	if _, err := s.Rule(time.Time{}); err != nil {
		return Spec{}, err
	}
	return s, nil
}

func parseFields(fields []string) (s Spec, err error) {
	s.Algorithm = TokenBucket
	if len(fields) > 1 && !strings.Contains(fields[0], "/") && fields[0][0] >= 'a' {
		s.Algorithm, fields = Algorithm(fields[0]), fields[1:]
	}
	name, known := option(s.Algorithm)
	if !known {
		return s, fmt.Errorf("unknown algorithm %q: use %s, %s, %s, %s, %s or %s", s.Algorithm,
			TokenBucket, LeakyBucket, FixedWindow, SlidingWindow, SlidingLog, WarmUp)
	}
	if len(fields) == 0 || !strings.Contains(fields[0], "/") {
		return s, errors.New(`want [algorithm] n/period [option=value], such as "100/s"`)
	}
	count, period, _ := strings.Cut(fields[0], "/")
	if s.N, err = ParseCount("n", count); err != nil {
		return s, err
	}
	if s.Period, err = parseDuration("period", period); err != nil {
		return s, err
	}
	s.Option, err = parseOption(s, name, fields[1:])
	return s, err
}

func parseOption(s Spec, name string, fields []string) (int64, error) {
	if len(fields) == 0 {
		switch s.Algorithm {
		case TokenBucket, LeakyBucket:
			return s.N, nil
		case SlidingWindow:
			return defaultSlots, nil
		case WarmUp:
			return 0, errors.New("warm-up needs its length, such as warmup=5s")
		}
		return 0, nil
	}
	value, ok := strings.CutPrefix(fields[0], name+"=")
	switch {
	case name == "":
		return 0, fmt.Errorf("unexpected %q: %s takes no option", fields[0], s.Algorithm)
	case !ok:
		return 0, fmt.Errorf("unknown option %q: %s takes %s=", fields[0], s.Algorithm, name)
	case len(fields) > 1:
		return 0, fmt.Errorf("unexpected %q: %s takes only %s=, once", fields[1], s.Algorithm, name)
	case s.Algorithm == WarmUp:
		d, err := parseDuration(name, value)
		return int64(d), err
	}
	return ParseCount(name, value)
}

// ParseCount reads a whole number, and calls it name in an error.
func ParseCount(name, text string) (int64, error) {
	n, err := strconv.ParseUint(text, 10, 63)
	if errors.Is(err, strconv.ErrRange) {
		return 0, fmt.Errorf("%s %s is too large", name, text)
	}
	if err != nil {
		return 0, fmt.Errorf("%s must be a whole number and not negative, got %q", name, text)
	}
	return int64(n), nil
}

func parseDuration(name, text string) (time.Duration, error) {
	suffix := strings.TrimLeft(text, "0123456789")
	if u := unit(suffix); u != 0 {
		if suffix == text {
			return u, nil
		}
		count, err := strconv.ParseInt(strings.TrimSuffix(text, suffix), 10, 64)
		if err != nil || count > math.MaxInt64/int64(u) {
			return 0, fmt.Errorf("%s %s is too long", name, text)
		}
		return time.Duration(count) * u, nil
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%s must be ms, s, m, h or d, or a duration such as 10s or 7d, got %q", name, text)
	}
	return d, nil
}
