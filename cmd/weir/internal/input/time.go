package input

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// endOfTime is 2200-01-01, which leaves a limiter its 40 years within an int64
// of nanoseconds.
const endOfTime = 7258118400 * int64(time.Second)

var (
	errNotTime    = errors.New("is not a number or a known form of date and time: give its Go layout with -time-layout")
	errTimeRange  = errors.New("is not between 1970 and 2200")
	errTimeUnit   = fmt.Errorf("%w: check -time-unit (s, ms, us or ns), or give -time-layout", errTimeRange)
	errZone       = errors.New("gives its zone by name: write an offset such as +01:00, or put the name itself in -time-layout")
	errCompact    = fmt.Errorf("%w: it could be a date; give -time-layout 20060102, or confirm seconds with -time-unit s", errAmbiguous)
	errBothOrders = fmt.Errorf("%w: the file has both day-first and month-first dates", errAmbiguous)
	errSerial     = fmt.Errorf("%w: it could be a spreadsheet's count of days; save the column as dates, or confirm seconds with -time-unit s", errAmbiguous)
)

// timeParser reads the times of one file.
type timeParser struct {
	shift      int      // the unit of numbers is 10^shift ns
	layouts    []layout // those to try
	last       layout   // tried first: a file seldom changes its layout
	custom     bool
	maybeDates bool // no unit was given, and every number so far could count days
	order      byte // '2' once a date is day-first, '1' once month-first: its layout's first byte

	// The last date read. A busy log repeats each second's many times.
	known     string
	knownTime int64
}

func newTimeParser(opts Options) timeParser {
	p := timeParser{shift: 9, maybeDates: opts.TimeUnit == 0, custom: opts.TimeLayout != ""}
	for unit := time.Second; opts.TimeUnit > 0 && unit > opts.TimeUnit; unit /= 10 {
		p.shift--
	}
	p.layouts = []layout{{text: opts.TimeLayout}}
	if !p.custom {
		p.layouts = commonLayouts()
	}
	p.last = p.layouts[0]
	return p
}

// parse returns Unix nanoseconds, for a cell of a table whose separator is sep.
func (p *timeParser) parse(cell []byte, sep byte) (int64, error) {
	if len(cell) > 0 && string(cell) == p.known {
		return p.knownTime, nil
	}
	text := string(cell)
	s := text
	if !p.custom {
		if !strings.Contains(s, ":") {
			if t, err := p.number(s, sep); !errors.Is(err, errNotNumber) {
				return t, err
			}
		}
		s = strings.ToUpper(strings.Trim(s, "[]"))
	}
	t, err := p.date(s)
	if err == nil {
		p.known, p.knownTime = text, t
	}
	return t, err
}

func (p *timeParser) number(s string, sep byte) (int64, error) {
	decimals := "."
	if sep == ';' {
		decimals = ".,"
	}
	d, err := parseDecimal(s, "", decimals)
	if err != nil {
		return 0, err
	}
	if d.exp > 0 && strings.Contains(s, "E+") {
		return 0, errRounded
	}
	t, _, err := d.scaled(p.shift)
	if err != nil || t >= endOfTime {
		return 0, errTimeUnit
	}
	if p.maybeDates && len(s) == len("20060102") && s >= "1970" && s < "2200" {
		if _, err := time.Parse("20060102", s); err == nil {
			return 0, errCompact
		}
	}
	// Spreadsheets number the days of 1970 to 2099 from 25,569 to 73,050, and
	// need many decimals for the time of day.
	p.maybeDates = p.maybeDates && t >= int64(25569*time.Second) && t < int64(73051*time.Second)
	if p.maybeDates && d.exp < -3 {
		return 0, errSerial
	}
	return t, nil
}

func (p *timeParser) date(s string) (int64, error) {
	// Parsing in UTC keeps the machine's own zone out of the result.
	t, err := time.ParseInLocation(p.last.text, s, time.UTC)
	for i := 0; err != nil && i < len(p.layouts); i++ {
		t, err = time.ParseInLocation(p.layouts[i].text, s, time.UTC)
		if err == nil {
			p.last = p.layouts[i]
		}
	}
	switch {
	case err != nil && p.custom:
		return 0, fmt.Errorf("does not fit -time-layout %q", p.last.text)
	case err != nil:
		return 0, errNotTime
	}
	if err := p.checkOrder(t); err != nil {
		return 0, err
	}
	if zoneIgnored(t, s) {
		return 0, errZone
	}
	if p.custom && t.Year() == 0 { // the layout has no year; 2000 has every day
		t = t.AddDate(2000, 0, 0)
	}
	if t.Unix() < 0 || t.Unix() >= endOfTime/int64(time.Second) {
		return 0, errTimeRange
	}
	return t.UnixNano(), nil
}

// checkOrder refuses t, just read with p.last, if its day and month could be exchanged
// or stand in another order than the file's earlier dates.
func (p *timeParser) checkOrder(t time.Time) error {
	if p.last.swapped == "" || t.Day() == int(t.Month()) {
		return nil
	}
	if t.Day() <= 12 {
		return fmt.Errorf("%w: it could be day-first or month-first; give -time-layout %q or %q", errAmbiguous, p.last.text, p.last.swapped)
	}
	order := p.last.text[0]
	if p.order != 0 && p.order != order {
		return errBothOrders
	}
	p.order = order
	return nil
}

// zoneIgnored reports whether package time read s as UTC although it names
// another zone, as it does for EST and for GMT+3.
func zoneIgnored(t time.Time, s string) bool {
	zone, offset := t.Zone()
	if zone == "" || zone == "UTC" || zone == "GMT" {
		return false
	}
	return strings.HasPrefix(zone, "GMT") || offset == 0 && !strings.Contains(s, "+00")
}

// layout is a Go time layout.
type layout struct {
	text    string
	swapped string // the same with day and month exchanged, if people write that too
}

// commonLayouts lists each date with each time of day and zone. Package time
// takes fractions of a second, and month names in any case, by itself.
func commonLayouts() []layout {
	all := []layout{{text: time.RFC3339}, {text: time.DateTime}, {text: "2/Jan/2006:15:04:05 -0700"}, {text: "2/Jan/2006:15:04:05"}, {text: time.ANSIC}, {text: time.UnixDate}}
	zones := []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " MST", " -0700 MST"}
	add := func(date, swapped string, clocks ...string) {
		for _, clock := range clocks {
			for _, zone := range zones {
				l := layout{text: date + clock + zone}
				if swapped != "" {
					l.swapped = swapped + clock + zone
				}
				all = append(all, l)
			}
		}
	}
	clocks := []string{" 15:04:05", " 15:04", " 3:04:05 PM", " 3:04 PM", ", 15:04:05", ", 3:04:05 PM", ""}
	add("2006-01-02", "", "T15:04:05", "T15:04")
	add("20060102", "", "T150405")
	for _, date := range []string{"2006-1-2", "2006/1/2", "2006.1.2", "2 Jan 2006", "2 January 2006", "2-Jan-2006", "Jan 2, 2006", "January 2, 2006", "Jan 2 2006", "Mon, 2 Jan 2006"} {
		add(date, "", clocks...)
	}
	for _, mark := range []string{"/", ".", "-"} {
		dayFirst, monthFirst := "2"+mark+"1"+mark+"2006", "1"+mark+"2"+mark+"2006"
		add(dayFirst, monthFirst, clocks...)
		add(monthFirst, dayFirst, clocks...)
	}
	return all
}
