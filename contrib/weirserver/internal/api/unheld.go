package api

import (
	"log/slog"

	"github.com/weir/weir/engine"
)

// CountUnheld counts a grant to a proxy if it has in-flight slots. Call it before they are freed.
// A proxy never says when a request has ended, so those limits do not hold for it.
func (a *API) CountUnheld(res *engine.Result) {
	if res.HoldsSlots() {
		a.unheld.Add(1)
	}
}

// Unheld returns the count of CountUnheld, which includes the grants of /v1/auth.
func (a *API) Unheld() int64 { return a.unheld.Load() }

// WarnOfUnheld logs the policy's in-flight limits, if it has any. New calls it. Call it again after a reload.
func (a *API) WarnOfUnheld() {
	if names := a.engine.InFlightLimits(); len(names) > 0 {
		slog.Warn("in-flight limits do not hold for /v1/auth or Envoy's calls, only for /v1/take with hold_seconds", "limits", names)
	}
}
