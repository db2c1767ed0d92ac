package engine_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weir/weir/engine"
)

func TestCalendarPeriodsFollowTheWallClock(t *testing.T) {
	for _, c := range []struct {
		unit, zone string
		billingDay int
		start, end string
	}{
		{"day", "Europe/Berlin", 0, "2025-03-29 23:00", "2025-03-30 22:00"},
		{"day", "Europe/Berlin", 0, "2025-10-25 22:00", "2025-10-26 23:00"},
		{"day", "America/Santiago", 0, "2024-09-08 04:00", "2024-09-09 03:00"},
		{"week", "Europe/Berlin", 9, "2025-03-23 23:00", "2025-03-30 22:00"},
		{"month", "", 31, "2024-01-31 00:00", "2024-02-29 00:00"},
		{"month", "Asia/Tokyo", 31, "2025-02-27 15:00", "2025-03-30 15:00"},
	} {
		t.Run(c.unit+" from "+c.start, func(t *testing.T) {
			p := onePlan(rule("n", "calendar 1/"+c.unit))
			p.Tenants = tenants{"acme": {Zone: c.zone, BillingDay: c.billingDay}}
			start, length := utc(t, c.start), utc(t, c.end).Sub(utc(t, c.start))
			s := newSceneAt(t, start.Add(-1), p)
			s.allow(acme(1))
			s.pass(1)
			assert.Equal(t, engine.Result{Allowed: true, Name: "n", Quota: 1, Window: length, ResetAfter: length}, public(s.take(acme(1))))
			s.pass(length - 1)
			s.deny(acme(1), "n", 1)
			s.pass(1)
			s.allow(acme(1))
			s.pass(-time.Hour)
			assert.False(t, s.take(acme(1)).Allowed, "a clock that steps back reopens nothing")
		})
	}
}

func TestNewCycleKeepsUsageUntilItsNextBoundary(t *testing.T) {
	for _, c := range []struct {
		unit string
		to   engine.Tenant
		wait time.Duration
	}{
		{"day", engine.Tenant{Zone: "Asia/Tokyo"}, 3 * time.Hour},
		{"day", engine.Tenant{Zone: "Pacific/Kiritimati"}, 22 * time.Hour},
		{"day", engine.Tenant{Zone: "America/New_York"}, 17 * time.Hour},
		{"month", engine.Tenant{BillingDay: 15}, 4*day + 12*time.Hour},
		{"month", engine.Tenant{BillingDay: 5}, 25*day + 12*time.Hour},
	} {
		p := onePlan(rule("n", "calendar 2/"+c.unit))
		for _, reload := range []bool{false, true} {
			p.Tenants = nil
			s := newSceneAt(t, utc(t, "2025-01-10 12:00"), p)
			s.granted(acme(1), 2)
			if p.Tenants = (tenants{"acme": c.to}); reload {
				assert.NoError(t, s.Reload(p))
			} else {
				s.set(c.to)
			}
			s.deny(acme(1), "n", c.wait)
			s.pass(c.wait - 1)
			s.deny(acme(1), "n", 1)
			s.pass(1)
			assert.Equal(t, 2, s.granted(acme(1), 3))
		}
	}
}
