package envoy

import (
	"cmp"
	"strconv"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
)

// Options are a Service's switches. The zero value has them all off.
type Options struct {
	// Shadow makes every overall code OK.
	Shadow bool
	// Quota puts every descriptor that is not unlimited in quota mode.
	Quota bool
	// Headers adds three response headers, under these names or else RateLimit-Limit,
	// RateLimit-Remaining and RateLimit-Reset.
	Headers                                   bool
	LimitHeader, RemainingHeader, ResetHeader string
	// Metadata fills the response's dynamic metadata.
	Metadata bool
	// StopWhenOver charges a request that would go over a limit only where it would.
	StopWhenOver bool
	// MergeDomains lets several files share a domain.
	MergeDomains bool
	// IgnoreDotFiles skips the files and directories whose names start with a dot.
	IgnoreDotFiles bool
}

// OptionsFromEnv reads the variables of envoyproxy/ratelimit. A switch is on if
// strconv.ParseBool finds it true. Load the files with the result's Read and Parse.
func OptionsFromEnv(getenv func(string) string) Options {
	on := func(name string) bool {
		b, _ := strconv.ParseBool(getenv(name))
		return b
	}
	return Options{
		Shadow:          on("SHADOW_MODE"),
		Quota:           on("QUOTA_MODE"),
		Headers:         on("LIMIT_RESPONSE_HEADERS_ENABLED"),
		LimitHeader:     getenv("LIMIT_LIMIT_HEADER"),
		RemainingHeader: getenv("LIMIT_REMAINING_HEADER"),
		ResetHeader:     getenv("LIMIT_RESET_HEADER"),
		Metadata:        on("RESPONSE_DYNAMIC_METADATA"),
		StopWhenOver:    on("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT"),
		MergeDomains:    on("MERGE_DOMAIN_CONFIG"),
		IgnoreDotFiles:  on("RUNTIME_IGNOREDOTFILES"),
	}
}

func (o *Options) headers(st *descriptorStatus) []*corev3.HeaderValue {
	all := []*corev3.HeaderValue{
		header(cmp.Or(o.LimitHeader, "RateLimit-Limit"), int64(st.GetCurrentLimit().GetRequestsPerUnit())),
		header(cmp.Or(o.RemainingHeader, "RateLimit-Remaining"), int64(st.GetLimitRemaining())),
	}
	if reset := st.GetDurationUntilReset(); reset != nil {
		all = append(all, header(cmp.Or(o.ResetHeader, "RateLimit-Reset"), reset.GetSeconds()))
	}
	return all
}
