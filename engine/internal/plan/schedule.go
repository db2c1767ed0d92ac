package plan

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/calendar"
	"github.com/weir/weir/internal/schedule"
	"github.com/weir/weir/internal/spec"
)

// maxFlight is the longest period of a paced limit. The timer of an alert must outlast it.
const maxFlight = 3653 * 24 * time.Hour

// hoursID has the texts of some hours, each in quotes.
type hoursID struct{ zone, text string }

// Schedule reads a flight and its hours, and returns nil if text is zero. Schedules with the same
// hours and zone share those.
func (c *Catalog) Schedule(zone string, text schedule.Text) (*schedule.Schedule, error) {
	if text.IsZero() {
		return nil, nil
	}
	days, err := c.Meters.Calendar(calendar.Day, spec.Cycle{Zone: zone})
	if err != nil {
		return nil, err
	}
	hours, err := c.hoursIn(days.Location(), text.Hours)
	if err != nil {
		return nil, err
	}
	return schedule.New(text.Start, text.End, days.Location(), hours)
}

func (c *Catalog) hoursIn(location *time.Location, text []string) (*schedule.Hours, error) {
	if len(text) == 0 {
		return nil, nil
	}
	id := hoursID{location.String(), fmt.Sprintf("%q", text)}
	if hours := c.hours.get(id); hours != nil {
		return hours, nil
	}
	zone := c.zones.get(id.zone)
	if zone == nil {
		zone = schedule.NewZone(location)
		c.zones.put(id.zone, zone)
	}
	hours, err := schedule.NewHours(text, zone)
	if err == nil {
		c.hours.put(id, hours)
	}
	return hours, err
}

// Schedule returns the flight and hours of s.
func (s Settings) Schedule() schedule.Text {
	return schedule.Text{Start: s.Start, End: s.End, Hours: s.Hours}
}

// Schedule returns the tenant's flight and hours, or nil.
func (t *Terms) Schedule() *schedule.Schedule { return t.rarely().schedule }

// scheduleMistake gives an error of Catalog.Schedule its place under a tenant's path.
func scheduleMistake(path []string, err error) error {
	var mistake *schedule.Mistake
	if errors.As(err, &mistake) {
		return &Mistake{At(path, mistake.Path...), mistake.Cause}
	}
	return &Mistake{path, err}
}

// checkFlight refuses a tenant whose dates do not suit a limit per flight among its changed steps.
func checkFlight(path []string, s Settings, changed []Step) error {
	step := flightStep(changed)
	if step == nil {
		return nil
	}
	if s.Start == "" || s.End == "" {
		return Mistaken(path, "the limit %q is per flight, so the tenant needs both start and end", step.Name)
	}
	if step.Meter.Window(0) > maxFlight {
		return Mistaken(At(path, "end"), "the limit %q is per flight, which may last 10 years at most", step.Name)
	}
	return nil
}

// flightStep returns the first of steps whose limit is per flight, or nil.
func flightStep(steps []Step) *Step {
	i := slices.IndexFunc(steps, func(s Step) bool { return s.Meter.Limit.PerFlight() })
	if i < 0 {
		return nil
	}
	return &steps[i]
}
