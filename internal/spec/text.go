package spec

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/calendar"
)

const (
	maxText        = 256
	defaultSlots   = 10
	defaultAutoMax = 1000
	day            = 24 * time.Hour
)

// String returns the text form, with the algorithm and its option in full.
func (s Limit) String() string {
	if s.Algorithm == 0 {
		return "invalid"
	}
	if s.Algorithm == Unlimited {
		return s.Algorithm.String()
	}
	if s.Least() > 0 {
		return fmt.Sprintf("%s auto min=%d max=%d", s.Algorithm, s.Burst, s.N)
	}
	k := s.kind()
	text := fmt.Sprintf("%s %d", s.Algorithm, s.N)
	switch k.per {
	case perPeriod:
		text += "/" + formatPeriod(s.Period)
	case perUnit:
		text += "/" + s.Unit.String()
	}
	if k.option.name != "" && (s.Algorithm != Paced || s.Ahead >= 0) {
		text += " " + k.option.name + "=" + k.option.format(s)
	}
	return text
}

// option is the name=value that may end a limit's text.
type option struct {
	name   string
	format func(s Limit) string
	parse  func(s *Limit, value string) error
	absent func(s *Limit) error
}

func sizeOption(name string) option {
	return option{
		name:   name,
		format: func(s Limit) string { return strconv.FormatInt(s.Burst, 10) },
		parse: func(s *Limit, value string) (err error) {
			s.Burst, err = parseCount(name, value)
			return err
		},
		absent: func(s *Limit) error {
			s.Burst = s.N
			return nil
		},
	}
}

func slotsOption() option {
	return option{
		name:   "slots",
		format: func(s Limit) string { return strconv.Itoa(int(s.Slots)) },
		parse: func(s *Limit, value string) error {
			n, err := parseCount("slots", value)
			s.Slots = Slots(n)
			return err
		},
		absent: func(s *Limit) error {
			s.Slots = defaultSlots
			return nil
		},
	}
}

// Slots clamps a count of slots, so that a huge one cannot wrap into range.
func Slots(n int64) int32 { return int32(min(max(n, math.MinInt32), math.MaxInt32)) }

func warmupOption() option {
	return option{
		name:   "warmup",
		format: func(s Limit) string { return formatDuration(s.Warmup) },
		parse: func(s *Limit, value string) (err error) {
			s.Warmup, err = ParseDuration("warmup", value)
			return err
		},
		absent: func(*Limit) error { return errors.New("warm-up needs its length, such as warmup=5s") },
	}
}

func aheadOption() option {
	return option{
		name:   "ahead",
		format: func(s Limit) string { return formatDuration(s.Ahead) },
		parse: func(s *Limit, value string) (err error) {
			s.Ahead, err = ParseDuration("ahead", value)
			if s.Ahead < 0 {
				return fmt.Errorf("ahead must not be negative, got %s", value)
			}
			return err
		},
		absent: func(s *Limit) error {
			s.Ahead = -1
			return nil
		},
	}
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

// These match the spaces that carry no meaning: round / and =, and between a count and a
// spelt-out unit. In "max=9 min=4", min is not a unit.
var (
	spacedSign = regexp.MustCompile(`\s*([/=])\s*`)
	spacedUnit = regexp.MustCompile(`(\d)\s+((?:ms|s|m|h|d|(?:millisecond|second|sec|minute|min|hour|hr|day)s?)(?:$|[^\w=]))`)
)

// Parse reads "[algorithm] n/period [option=value]", for one of the algorithms that
// suit use. It does not check the numbers' range: Builder.Meter does.
func Parse(text string, use Use) (Limit, error) {
	if len(text) > maxText {
		return Limit{}, fmt.Errorf("limit is %d bytes long: the most is %d", len(text), maxText)
	}
	compact := spacedSign.ReplaceAllString(strings.ToLower(text), "$1")
	compact = spacedUnit.ReplaceAllString(compact, "$1$2")
	s, err := parseFields(strings.Fields(compact), use)
	if err != nil {
		return Limit{}, fmt.Errorf("limit %q: %w", text, err)
	}
	return s, nil
}

func parseFields(fields []string, use Use) (s Limit, err error) {
	if len(fields) == 1 && fields[0] == Unlimited.String() {
		return NoLimit(), nil
	}
	if slices.Contains(fields, Unlimited.String()) {
		return s, errors.New(`"unlimited" stands alone, with no algorithm, number or option`)
	}
	s.Algorithm = TokenBucket
	if len(fields) > 1 && !strings.Contains(fields[0], "/") && fields[0][0] >= 'a' {
		s.Algorithm, err = parseAlgorithm(fields[0], use)
		if err != nil {
			return s, err
		}
		fields = fields[1:]
	}
	if s.Algorithm == InFlight && fields[0] == "auto" {
		err = s.parseAuto(fields[1:])
		return s, err
	}
	if use == InPolicy && slices.Contains(fields, "auto") {
		return s, errors.New(`auto stands for the number of an in-flight limit: write "in-flight auto", with an optional min= and max=`)
	}
	k := s.kind()
	if len(fields) == 0 || k.per == perPeriod && !strings.Contains(fields[0], "/") {
		return s, errors.New(`want [algorithm] n/period [option=value], such as "100/s"`)
	}
	count, per, _ := strings.Cut(fields[0], "/")
	if k.per == perNothing {
		count = fields[0]
	}
	var periods int64
	s.N, periods, err = parseN(count)
	if err != nil && s.Algorithm == InFlight && count[0] >= 'a' {
		return s, fmt.Errorf(`%w: for a limit that finds its own n, write "in-flight auto"`, err)
	}
	if err != nil {
		return s, err
	}
	switch k.per {
	case perPeriod:
		s.Period, err = ParseDuration("period", per)
	case perUnit:
		s.Unit = calendar.ParseUnit(per)
		if s.Unit == 0 || s.PerFlight() && s.Algorithm != Paced {
			err = fmt.Errorf("want %s n/day, n/week or n/month, or paced n/flight", s.Algorithm)
		}
	}
	if err == nil {
		err = s.stretch(periods)
	}
	if err == nil {
		err = s.parseOption(k.option, fields[1:])
	}
	if err == nil && periods > 1 && len(fields) == 1 {
		s.Burst = s.N/periods + 1 // the default is n as it was written, rounded up
	}
	return s, err
}

// parseAuto reads the options of in-flight auto.
func (s *Limit) parseAuto(fields []string) error {
	s.Burst, s.N = 1, defaultAutoMax
	options := map[string]*int64{"min": &s.Burst, "max": &s.N}
	for _, field := range fields {
		name, value, _ := strings.Cut(field, "=")
		into := options[name]
		if into == nil {
			return fmt.Errorf("unexpected %q: in-flight auto takes min= and max=, once each", field)
		}
		delete(options, name)
		n, err := parseCount(name, value)
		if err != nil {
			return err
		}
		*into = n
	}
	if s.N < 1 {
		return errors.New("max must be at least 1: leave it out for the default")
	}
	if s.Burst < 1 || s.Burst > s.N {
		return fmt.Errorf("min must be from 1 to max, which is %d, got %d", s.N, s.Burst)
	}
	return nil
}

func parseAlgorithm(name string, use Use) (Algorithm, error) {
	var names []string
	for a, k := range kinds {
		switch suits := k.use&use != 0; {
		case k.name == name && suits:
			return Algorithm(a), nil
		case k.name == name && use == InPolicy:
			return 0, fmt.Errorf("a policy cannot use %s", name)
		case suits:
			names = append(names, k.name)
		}
	}
	last := len(names) - 1
	return 0, fmt.Errorf("unknown algorithm %q: use %s or %s", name, strings.Join(names[:last], ", "), names[last])
}

func (s *Limit) parseOption(o option, fields []string) error {
	switch {
	case len(fields) == 0 && o.name == "":
		return nil
	case len(fields) == 0:
		return o.absent(s)
	}
	value, ok := strings.CutPrefix(fields[0], o.name+"=")
	switch {
	case o.name == "":
		return fmt.Errorf("unexpected %q: %s takes no option", fields[0], s.Algorithm)
	case !ok:
		return fmt.Errorf("unknown option %q: %s takes %s=", fields[0], s.Algorithm, o.name)
	case len(fields) > 1:
		return fmt.Errorf("unexpected %q: %s takes only %s=, once", fields[1], s.Algorithm, o.name)
	}
	return o.parse(s, value)
}

// parseCount reads a whole number, and calls it name in an error.
func parseCount(name, text string) (int64, error) {
	n, err := strconv.ParseUint(text, 10, 63)
	if errors.Is(err, strconv.ErrRange) {
		return 0, fmt.Errorf("%s %s is too large", name, text)
	}
	if err != nil {
		return 0, fmt.Errorf("%s must be a whole number and not negative, got %q", name, text)
	}
	return int64(n), nil
}

// ParseDuration reads a period, and calls it name in an error.
func ParseDuration(name, text string) (time.Duration, error) {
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
