package input

import (
	"regexp"
	"slices"
	"sync"
)

// The columns of an access log, which every dialect gives.
const (
	ipCell = iota
	userCell
	timeCell
	methodCell
	pathCell
	statusCell
	bytesCell
	forwardedCell
	networkCell // made of the others
	logWidth
)

var logNames = [logWidth]string{"ip", "user", "time", "method", "path", "status", "bytes", "forwarded", "network"}

// dialect says where one producer writes the access log's columns. Where it writes both
// the start and the end of a request, the time is the start, which is when a limiter decides.
type dialect struct {
	fields [networkCell][]string // by column: the producer's names for it, the best first
	date   string                // the field with the date, if the time has none
	mark   string                // a member that only its access log has, if its other messages name requests too
	sparse bool                  // fields that are zero are left out
	// In X-Forwarded-For, these stand for a space.
	spaces []string
}

// jsonDialects are each known by having their ip and their time.
var jsonDialects = []dialect{
	{mark: "size", fields: [...][]string{ // Caddy
		{"request.remote_ip", "request.remote_addr"}, {"user_id"}, {"ts"}, {"request.method"}, {"request.uri"},
		{"status"}, {"size"}, {"request.headers.X-Forwarded-For"},
	}},
	{fields: [...][]string{ // Traefik, whose ClientHost is X-Forwarded-For if there was one
		{"ClientAddr", "ClientHost"}, {"ClientUsername"}, {"StartUTC", "StartLocal"}, {"RequestMethod"}, {"RequestPath"},
		{"DownstreamStatus"}, {"DownstreamContentSize"}, {"request_X-Forwarded-For", "ClientHost"},
	}},
	{fields: [...][]string{ // Cloudflare's Logpush
		{"ClientIP"}, nil, {"EdgeStartTimestamp", "EdgeEndTimestamp"}, {"ClientRequestMethod"}, {"ClientRequestURI", "ClientRequestPath"},
		{"EdgeResponseStatus"}, {"EdgeResponseBytes"}, {"RequestHeaders.x-forwarded-for"},
	}},
	{sparse: true, fields: [...][]string{ // Google Cloud Logging
		{"httpRequest.remoteIp"}, nil, {"timestamp"}, {"httpRequest.requestMethod"}, {"httpRequest.requestUrl"},
		{"httpRequest.status"}, {"httpRequest.responseSize"}, nil,
	}},
}

// w3c is the extended log of IIS and CloudFront, whose #Fields line names the cells.
var w3c = dialect{date: "date", spaces: []string{"+", "%20", `\x20`}, fields: [...][]string{
	{"c-ip"}, {"cs-username"}, {"time"}, {"cs-method"}, {"cs-uri-stem", "cs-uri"},
	{"sc-status"}, {"sc-bytes"}, {"x-forwarded-for", "cs(X-Forwarded-For)"},
}}

// linePatterns are the dialects with fixed fields. Their groups are named as the columns;
// of two with one name, the later counts if it matched. Some producers do not escape a
// client's quotes, so what follows a client's text is found from the line's end.
var linePatterns = sync.OnceValue(func() []*regexp.Regexp {
	const (
		request = `"(?P<method>[^ "]+) (?P<path>[^ ]*) [^"]*"`
		envoy   = `^\[(?P<time>\S+)\] ` + request + ` (?P<status>\d+) \S+ `
		traffic = `\d+ (?P<bytes>\d+) \S+ \S+ "(?P<forwarded>.*?)" "`
	)
	return []*regexp.Regexp{
		// Envoy
		regexp.MustCompile(envoy + traffic),
		// Istio
		regexp.MustCompile(envoy + `\S+ \S+ ".*?" ` + traffic + `.*" \S+ \S+ \S+ (?P<ip>\S+) \S+ \S+$`),
		// AWS Application Load Balancer
		regexp.MustCompile(`^[a-z2]+ (?P<time>\d\S+Z) \S+ (?P<ip>\S+):\d+ \S+ \S+ \S+ \S+ (?P<status>\S+) \S+ \S+ (?P<bytes>\S+) ` +
			request + `(?:.*" \S+ (?P<time>\d\S+Z) ")?`),
		// HAProxy's httplog and httpslog, with or without syslog's prefix
		regexp.MustCompile(`^(?:[^"]*? )??(?P<ip>\S+):\d+ \[(?P<time>\S+)\] \S+ \S+ [-+\d/]+ (?P<status>-?\d+) \+?(?P<bytes>\d+) ` +
			`\S+ \S+ \S+ \S+ \S+ (?:\{[^"]*\} )?"(?P<method>[^ "]+) ?(?P<path>[^ "]*)`),
	}
})

// captured is the dialect of a line pattern's groups.
var captured = dialect{fields: [...][]string{{"ip"}, {"user"}, {"time"}, {"method"}, {"path"}, {"status"}, {"bytes"}, {"forwarded"}}}

// unknown is any other file. It has an ip and a network if a column's name says so.
var unknown = dialect{fields: [...][]string{
	ipCell:        {"ip", "client_ip", "client.ip", "remote_addr", "remote_ip", "client_addr", "ip_address", "source_ip", "src_ip", "c-ip"},
	forwardedCell: {"forwarded", "x_forwarded_for", "http_x_forwarded_for", "forwarded_for", "xff"},
}}

// jsonDialect returns the dialect of an object with these members, or nil.
func jsonDialect(names []string) *dialect {
	has := func(name string) bool { return slices.Contains(names, name) }
	for i := range jsonDialects {
		d := &jsonDialects[i]
		if (d.mark == "" || has(d.mark)) && slices.ContainsFunc(d.fields[ipCell], has) && slices.ContainsFunc(d.fields[timeCell], has) {
			return d
		}
	}
	return nil
}
