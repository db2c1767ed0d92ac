package schedule

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/calendar"
)

const (
	maxText = 256
	// MaxHours is the most texts that Hours may have: one for each quarter of an hour of the week.
	MaxHours  = 7 * 24 * 4
	maxWeight = 1000 * weightOne
)

var (
	dateForm = regexp.MustCompile(`^(\d{4})-(\d\d?)-(\d\d?)` +
		`(?:(?:t| )(\d\d?):(\d\d)(?::(\d\d)(?:\.(\d{1,9}))?)? ?(z|utc|([+-])(\d\d?)(?::?(\d\d))?)?)?$`)
	// spanForm has the days, two times and what follows.
	spanForm   = regexp.MustCompile(`^(\D*?) ?(\d[\d:.]*(?: ?[ap]m)?)-(\d[\d:.]*(?: ?[ap]m)?)(?: (.*))?$`)
	clockForm  = regexp.MustCompile(`^(\d\d?)(?::(\d\d)(?::00)?)? ?([ap]m)?$`)
	weightForm = regexp.MustCompile(`^weight=(\d{1,4})(?:\.(\d\d?)0*)?$`)
	dash       = regexp.MustCompile(` ?[-–—] ?| to `)
	spacedSign = regexp.MustCompile(` ?([,=]) ?`)
)

// tidy returns text in lower case, with single spaces.
func tidy(text string) (string, error) {
	if len(text) > maxText {
		return "", fmt.Errorf("it is %d bytes long: the most is %d", len(text), maxText)
	}
	return strings.Join(strings.Fields(strings.ToLower(text)), " "), nil
}

// number reads digits that a form has matched. None are 0.
func number(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

// parseDate reads a date with an optional time and offset. A bare date stands for the midnight so many days later.
func parseDate(text string, zone *time.Location, daysIfBare int) (int64, error) {
	plain, err := tidy(text)
	if err != nil {
		return 0, err
	}
	m := dateForm.FindStringSubmatch(plain)
	if m == nil {
		return 0, fmt.Errorf("want year-month-day with an optional time and offset, such as 2027-03-01, 2027-03-01 18:00 or 2027-03-01T18:00:00+01:00, got %.60q", text)
	}
	year, month, date := number(m[1]), time.Month(number(m[2])), number(m[3])
	hours, minutes, seconds := number(m[4]), number(m[5]), number(m[6])
	micros := int64(number((m[7] + "000000")[:6]))
	offsetHours, offsetMinutes := number(m[10]), number(m[11])
	switch {
	case year < 1971 || year > 2198:
		return 0, fmt.Errorf("want a year from 1971 to 2198, got %q", text)
	case month < time.January || month > time.December:
		return 0, fmt.Errorf("there is no month %d in %q: the order is year-month-day", month, text)
	case time.Date(year, month, date, 0, 0, 0, 0, time.UTC).Day() != date:
		return 0, fmt.Errorf("%s %d has no day %d", month, year, date)
	case minutes > 59 || seconds > 59 || int64(hours*3600+minutes*60+seconds)*1e6+micros > day:
		return 0, fmt.Errorf("want a time from 00:00 to 24:00, got %q", text)
	case offsetHours > 14 || offsetMinutes > 59:
		return 0, fmt.Errorf("want an offset from -14:00 to +14:00, got %q", text)
	}
	if m[4] == "" {
		date += daysIfBare
	}
	wall := time.Date(year, month, date, hours, minutes, seconds, 0, time.UTC).Unix()
	if m[8] == "" {
		return calendar.Reach(zone, wall)*1e6 + micros, nil
	}
	east := int64(offsetHours*3600 + offsetMinutes*60)
	if m[9] == "-" {
		east = -east
	}
	return (wall-east)*1e6 + micros, nil
}

// parseHours returns the spans of all texts in order, without their Before.
func parseHours(texts []string) ([]Span, error) {
	if len(texts) > MaxHours {
		return nil, &Mistake{[]string{"hours"}, fmt.Errorf("there are %d spans: the most is %d", len(texts), MaxHours)}
	}
	type numbered struct {
		Span
		text int
	}
	var all []numbered
	for i, text := range texts {
		spans, err := parseSpans(text)
		if err != nil {
			return nil, &Mistake{[]string{"hours", strconv.Itoa(i)}, err}
		}
		for _, s := range spans {
			all = append(all, numbered{s, i})
		}
	}
	slices.SortStableFunc(all, func(a, b numbered) int { return cmp.Compare(a.From, b.From) })
	spans := make([]Span, len(all))
	for i, s := range all {
		if i > 0 && s.From < all[i-1].To {
			earlier, later := min(s.text, all[i-1].text), max(s.text, all[i-1].text)
			cause := fmt.Errorf("%q overlaps %q on %s", texts[later], texts[earlier], weekday(int(s.From/day)))
			return nil, &Mistake{[]string{"hours", strconv.Itoa(later)}, cause}
		}
		spans[i] = s.Span
	}
	return spans, nil
}

// parseSpans reads "[days] from-to [weight=n]". It divides a span that crosses the end of the week.
func parseSpans(text string) (spans []Span, _ error) {
	plain, err := tidy(text)
	if err != nil {
		return nil, err
	}
	plain = spacedSign.ReplaceAllString(dash.ReplaceAllString(plain, "-"), "$1")
	m := spanForm.FindStringSubmatch(plain)
	if m == nil {
		// Days alone must not mean whole days: YAML reads [mon,wed 09:00-17:00] as two texts.
		return nil, fmt.Errorf(`want [days] from-to [weight=n], such as "mon-fri 09:00-17:00" or "sat,sun 00:00-24:00", in quotes if it has a comma, got %.60q`, text)
	}
	days, err := parseDays(m[1])
	if err != nil {
		return nil, err
	}
	from, to, err := parseTimes(m[2], m[3])
	if err != nil {
		return nil, err
	}
	weight, err := parseWeight(m[4])
	if err != nil {
		return nil, err
	}
	for i, listed := range days {
		if !listed {
			continue
		}
		midnight := int64(i) * day
		spans = append(spans, Span{From: midnight + from, To: min(midnight+to, week), Weight: weight})
		if midnight+to > week {
			spans = append(spans, Span{To: midnight + to - week, Weight: weight})
		}
	}
	return spans, nil
}

// weekday counts from Monday.
func weekday(i int) time.Weekday { return time.Weekday((i + 1) % 7) }

func parseDays(text string) (days [7]bool, _ error) {
	for _, part := range strings.Split(strings.ReplaceAll(strings.TrimSuffix(text, ":"), " ", ","), ",") {
		switch part {
		case "daily":
			part = "mon-sun"
		case "weekdays":
			part = "mon-fri"
		case "weekend", "weekends":
			part = "sat-sun"
		}
		if text == "" {
			part = "mon-sun"
		}
		firstName, lastName, isRange := strings.Cut(part, "-")
		if !isRange {
			lastName = firstName
		}
		first, last := dayNamed(firstName), dayNamed(lastName)
		if first < 0 || last < 0 {
			return days, fmt.Errorf("want days such as mon, mon-fri or sat,sun, got %.60q", text)
		}
		for i := range (last-first+7)%7 + 1 {
			days[(first+i)%7] = true
		}
	}
	return days, nil
}

// dayNamed takes a day's name, or its first two letters or more. It returns -1 for other text.
func dayNamed(name string) int {
	for i := range 7 {
		if len(name) >= 2 && strings.HasPrefix(strings.ToLower(weekday(i).String()), name) {
			return i
		}
	}
	return -1
}

// parseTimes returns the microseconds from midnight to both ends of a span, which may end on the next day.
func parseTimes(fromText, toText string) (from, to int64, err error) {
	from, err = parseClock(fromText)
	if err != nil {
		return 0, 0, err
	}
	to, err = parseClock(toText)
	if err != nil {
		return 0, 0, err
	}
	fromHasHalf, toHasHalf := strings.HasSuffix(fromText, "m"), strings.HasSuffix(toText, "m")
	switch {
	case fromHasHalf != toHasHalf:
		return 0, 0, fmt.Errorf("give am or pm with both times or with neither, got %s-%s", fromText, toText)
	case from == day:
		return 0, 0, errors.New("a span cannot start at 24:00: write 00:00 on the next day")
	case from == to:
		return 0, 0, errors.New("the span ends when it starts: for a whole day, write 00:00-24:00")
	case to < from && to > 0 && from < 13*hour && !toHasHalf && toText[1] == ':':
		return 0, 0, fmt.Errorf("%s may be in the afternoon or on the next morning: use the 24-hour clock, with two digits", toText)
	case to < from:
		to += day
	}
	return from, to, nil
}

func parseClock(text string) (int64, error) {
	wrong := fmt.Errorf("want a time from 00:00 to 24:00 in whole minutes, or one such as 5pm, got %.60q", text)
	m := clockForm.FindStringSubmatch(text)
	if m == nil {
		return 0, wrong
	}
	hours, minutes, half := int64(number(m[1])), int64(number(m[2])), m[3]
	if minutes > 59 || hours*hour+minutes*minute > day || half == "" && m[2] == "" || half != "" && (hours < 1 || hours > 12) {
		return 0, wrong
	}
	switch half {
	case "am":
		hours %= 12
	case "pm":
		hours = hours%12 + 12
	}
	return hours*hour + minutes*minute, nil
}

func parseWeight(text string) (int64, error) {
	if text == "" {
		return weightOne, nil
	}
	if !strings.HasPrefix(text, "weight=") {
		return 0, fmt.Errorf("unexpected %.60q: only weight= may follow the times, and each span is an item of its own", text)
	}
	if m := weightForm.FindStringSubmatch(text); m != nil {
		weight := int64(number(m[1])*weightOne + number((m[2] + "00")[:2]))
		if weight > 0 && weight <= maxWeight {
			return weight, nil
		}
	}
	return 0, fmt.Errorf("want a weight from 0.01 to 1000 with at most two decimals, got %.60q", text)
}
