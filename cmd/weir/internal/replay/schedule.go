package replay

import (
	"fmt"
	"time"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/schedule"
)

// schedules reads tenants' flights and hours. Tenants share what is large: zones and hours.
type schedules struct {
	zones map[string]*schedule.Zone
	hours map[string]*schedule.Hours
}

// of returns nil if t has no flight or hours. It meets no error, since the engine has accepted t.
func (s *schedules) of(t engine.Tenant, zone *time.Location) *schedule.Schedule {
	if (schedule.Text{Start: t.Start, End: t.End, Hours: t.Hours}).IsZero() {
		return nil
	}
	name := zone.String()
	id := fmt.Sprintf("%s %q", name, t.Hours)
	if len(t.Hours) > 0 && s.hours[id] == nil {
		if s.zones[name] == nil {
			s.zones[name] = schedule.NewZone(zone)
		}
		s.hours[id], _ = schedule.NewHours(t.Hours, s.zones[name])
	}
	flight, _ := schedule.New(t.Start, t.End, zone, s.hours[id])
	return flight
}

// Scheduled reports whether a flight or hours shape the line that s should follow.
func (s Spending) Scheduled() bool { return s.schedule != nil }

// DueBy returns the share of the budget, from 0 to 1, that the line has reached at t.
func (s Spending) DueBy(t time.Time) float64 {
	start := s.position(s.Start)
	return min(max(float64(s.position(t)-start)/float64(s.position(s.End)-start), 0), 1)
}

// position measures time. Under a schedule it counts only the open hours, by their weights.
func (s Spending) position(t time.Time) int64 {
	if s.schedule == nil {
		return t.UnixMicro()
	}
	ticks, _ := s.schedule.Position(t.UnixMicro())
	return ticks
}
