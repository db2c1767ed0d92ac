package schedule

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func location(t *testing.T, name string) *time.Location {
	zone, err := time.LoadLocation(name)
	require.NoError(t, err)
	return zone
}

// The zones jump by an hour, by half of one, at midnight, and by a whole day. 2040 is a leap year
// beyond the zone files' own lists.
func TestPositionsFollowTheWallClock(t *testing.T) {
	for _, c := range [][3]string{
		{"Europe/Vienna", "2027-03-26", "2027-04-03"},
		{"Europe/Vienna", "2041-10-25", "2041-11-02"},
		{"Europe/Vienna", "2040-12-28", "2041-01-05"},
		{"Australia/Lord_Howe", "2027-04-01", "2027-04-09"},
		{"America/Santiago", "2027-09-02", "2027-09-10"},
		{"Pacific/Apia", "2011-12-27", "2012-01-04"},
	} {
		zone := location(t, c[0])
		hours, err := NewHours([]string{"sat,sun 23:30-02:30 weight=3", "mon-fri 09:00-17:00 weight=0.5"}, NewZone(zone))
		require.NoError(t, err)
		s, err := New(c[1], c[2], zone, hours)
		require.NoError(t, err)
		start, end := s.Flight()
		const step = 30 * minute
		var want int64
		closedSince := start
		for at := start; at < end; at += step {
			wall := time.UnixMicro(at).In(zone)
			day, minutes := wall.Weekday(), wall.Hour()*60+wall.Minute()
			var ticks int64
			switch {
			case minutes >= 1410 && (day == time.Saturday || day == time.Sunday), minutes < 150 && day <= time.Monday:
				ticks = step
			case minutes >= 540 && minutes < 1020 && day != time.Saturday && day != time.Sunday:
				ticks = step / 6
			}
			got, open := s.Position(at)
			require.Equal(t, want, got, wall)
			require.Equal(t, ticks > 0, open, wall)
			require.Equal(t, open, s.OpenUntil(at) > at, wall)
			want += ticks
			if open {
				require.Equal(t, at, s.Opening(closedSince), wall)
				require.Equal(t, at+step/ticks, s.Time(got+1), wall)
				require.Equal(t, at+step, s.Time(want), wall)
				require.Equal(t, s.Opening(at+step), s.OpeningAt(want, at), wall)
				_, stillOpen := s.Position(s.OpenUntil(at) - 1)
				require.True(t, stillOpen, wall)
				closedSince = at + step
			}
		}
		assert.Equal(t, Never, s.Opening(closedSince))
	}
}

func TestDatesAsPeopleTypeThem(t *testing.T) {
	zone := location(t, "Europe/Vienna")
	for text, want := range map[string]string{
		"2027-03-14":                "2027-03-14T23:00:00Z",
		" 2027-3-4  9:30 ":          "2027-03-04T08:30:00Z",
		"2027-03-14 24:00":          "2027-03-14T23:00:00Z",
		"2027-03-14T12:00:00.000Z":  "2027-03-14T12:00:00Z",
		"2027-03-14 12:00 UTC":      "2027-03-14T12:00:00Z",
		"2027-03-14t12:00:01.5 -5":  "2027-03-14T17:00:01.5Z",
		"2027-03-14T12:00+0530":     "2027-03-14T06:30:00Z",
		"2027-03-28 02:30":          "2027-03-28T01:00:00Z", // the clock skips it
		"2027-10-31 02:30":          "2027-10-31T00:30:00Z", // the clock shows it twice
		"2027-10-31T02:30:00+01:00": "2027-10-31T01:30:00Z",
	} {
		got, err := parseDate(text, zone, 1)
		require.NoError(t, err, text)
		assert.Equal(t, want, time.UnixMicro(got).UTC().Format(time.RFC3339Nano), text)
	}
	for text, want := range map[string]string{
		"03/04/2027": "want year-month-day", "2027-03-14 5:00 pm": "want year-month-day", "2027-03-14 12:00 CET": "want year-month-day",
		"2027-14-03": "no month 14", "2027-04-31": "April 2027 has no day 31", "9999-12-31": "want a year",
		"2027-03-14 24:01": "want a time", "2027-03-14 12:00+25": "want an offset",
	} {
		_, err := parseDate(text, zone, 1)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestHoursAsPeopleTypeThem(t *testing.T) {
	got, err := parseHours([]string{"sun 22:00-02:00 weight=1.5"})
	require.NoError(t, err)
	assert.Equal(t, []Span{{To: 2 * hour, Weight: 150}, {From: week - 2*hour, To: week, Weight: 150}}, got)
	for text, same := range map[string]string{
		"Monday – Friday 9:00 – 17:00":      "mon,tue,wed,thu,fri 09:00-17:00",
		"weekdays 9am to 5:30 PM":           "mon-fri 09:00-17:30",
		"Sat, Sun: 12am-12pm weight = 2.50": "sat-sun 00:00-12:00 weight=2.5",
		"fri-mon 18:00:00-00:00:00":         "mon,fri,sat,sun 18:00-24:00",
		"22:00-2:00":                        "mon-sun 22:00-02:00",
	} {
		want, err := parseHours([]string{same})
		require.NoError(t, err, same)
		got, err := parseHours([]string{text})
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for text, want := range map[string]string{
		"": "want [days] from-to", "mon-fri": "want [days] from-to", "mon-fry 09:00-17:00": "want days", "9-17": "want a time",
		"09:00-25:00": "want a time", "09:60-17:00": "want a time", "9:00-5:00": "may be in the afternoon", "1:00-5:00pm": "with both times",
		"09:00-09:00": "ends when it starts", "24:00-02:00": "cannot start at 24:00", "09:00-17:00 weight=0": "want a weight",
		"09:00-17:00 weight=0.125": "want a weight", "09:00-12:00 13:00-17:00": "an item of its own",
	} {
		_, err := parseHours([]string{text})
		assert.ErrorContains(t, err, want, text)
	}
}
