package calendar

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/clock"
)

// firstDay returns the first date of the period that holds a date, by walking back.
func firstDay(date time.Time, unit Unit, billingDay int) time.Time {
	for ; ; date = date.AddDate(0, 0, -1) {
		endsShortMonth := date.AddDate(0, 0, 1).Day() == 1 && date.Day() < billingDay
		if unit == Day || unit == Week && date.Weekday() == time.Monday || unit == Month && (date.Day() == billingDay || endsShortMonth) {
			return date
		}
	}
}

type sighting struct{ at, date time.Time }

// newDates reads the wall clock every minute, and notes each date later than all before it.
func newDates(zone *time.Location, from, to time.Time) (seen []sighting) {
	for at := from; at.Before(to); at = at.Add(time.Minute) {
		y, m, d := at.In(zone).Date()
		if date := time.Date(y, m, d, 0, 0, 0, 0, time.UTC); seen == nil || date.After(seen[len(seen)-1].date) {
			seen = append(seen, sighting{at, date})
		}
	}
	return seen
}

func TestAgainstTheWallClock(t *testing.T) {
	for _, c := range []struct{ zone, around, why string }{
		{"America/Santiago", "2024-09-08", "no midnight"},
		{"America/Santiago", "2024-04-07", "midnight goes back to 23:00"},
		{"America/Havana", "2024-03-10", "no midnight"},
		{"America/Havana", "2020-11-01", "two midnights"},
		{"America/St_Johns", "2009-11-01", "00:01 goes back to the day before"},
		{"America/St_Johns", "2010-03-14", "00:01 jumps"},
		{"Australia/Lord_Howe", "2024-04-07", "half an hour back"},
		{"Australia/Lord_Howe", "2024-10-06", "half an hour on"},
		{"Pacific/Apia", "2011-12-30", "a day is skipped"},
		{"Pacific/Kwajalein", "1969-09-30", "23 hours are repeated"},
		{"Asia/Kathmandu", "2024-02-29", "a leap year"},
		{"UTC", "2100-02-28", "no leap year"},
		{"America/New_York", "1970-01-01", "across the epoch"},
		{"Europe/London", "1968-02-18", "before the epoch"},
	} {
		t.Run(c.zone+" "+c.why, func(t *testing.T) {
			zone, err := time.LoadLocation(c.zone)
			require.NoError(t, err)
			around, err := time.Parse(time.DateOnly, c.around)
			require.NoError(t, err)
			from := around.AddDate(0, 0, -40)
			seen := newDates(zone, from, around.AddDate(0, 0, 40))
			for unit, billingDays := range map[Unit][]int{Day: {1}, Week: {1}, Month: {1, 8, 29, 30, 31}} {
				for _, billingDay := range billingDays {
					var edges []time.Time
					for i, s := range seen[1:] {
						if firstDay(s.date, unit, billingDay).After(firstDay(seen[i].date, unit, billingDay)) {
							edges = append(edges, s.at)
						}
					}
					origin := from.Add(123_456_789)
					checkEdges(t, New(unit, zone, billingDay, clock.FixedWall(origin)), origin, edges)
				}
			}
		})
	}
}

func checkEdges(t *testing.T, c *Calendar, origin time.Time, edges []time.Time) {
	require.GreaterOrEqual(t, len(edges), 2)
	previous := c.Index(0)
	for i, end := range edges[1:] {
		start := edges[i]
		number := c.Index(int64(start.Sub(origin)))
		require.Greater(t, number, previous)
		require.Equal(t, previous, c.Index(int64(start.Sub(origin))-1))
		require.EqualValues(t, start.Sub(origin), c.Start(number))
		for _, at := range []time.Time{start, start.Add(30 * time.Minute), start.Add(end.Sub(start) / 2), end.Add(-1)} {
			gotStart, gotEnd := c.Bounds(at)
			require.Equal(t, []time.Time{start, end}, []time.Time{gotStart.UTC(), gotEnd.UTC()}, "the %v from day %d at %v", c.unit, c.billingDay, at)
			require.Equal(t, number, c.Index(int64(at.Sub(origin))))
		}
		require.EqualValues(t, end.Sub(origin), c.Start(number+1))
		previous = number
	}
}

func TestNumbersStayInRange(t *testing.T) {
	const year = int64(366 * 24 * time.Hour)
	c := New(Day, time.UTC, 1, clock.FixedWall(time.Unix(1_700_000_000, 0)))
	assert.Zero(t, c.Index(-year))
	assert.Less(t, c.Index(20*year), c.Count())
	assert.Equal(t, c.Index(0)+20*366, c.Index(20*year))
}
