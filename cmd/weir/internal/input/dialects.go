package input

import (
	"slices"
	"sync"
	"time"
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
	client string                // the field with the client that the producer found behind the proxies it trusts
	took   []durationField       // how long the request took, for a time that is its end
	date   string                // the field with the date, if the time has none
	mark   string                // a member that only its access log has, if its other messages name requests too
	sparse bool                  // fields that are zero are left out
	// In X-Forwarded-For, these stand for a space.
	spaces []string
}

// durationField is a field that counts units of time. A count with a decimal point is in seconds.
type durationField struct {
	name string
	unit time.Duration
}

// jsonDialects are each known by having their ip and their time.
var jsonDialects = []dialect{
	{mark: "size", client: "request.client_ip", took: []durationField{{"duration", time.Second}}, fields: [...][]string{ // Caddy
		{"request.remote_ip", "request.remote_addr"}, {"user_id"}, {"ts"}, {"request.method"}, {"request.uri"},
		{"status"}, {"size"}, {"request.headers.X-Forwarded-For"},
	}},
	{client: "ClientHost", fields: [...][]string{ // Traefik, whose ClientHost is X-Forwarded-For if there was one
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
	{mark: "response_code", fields: [...][]string{ // Envoy and Istio
		{"downstream_remote_address"}, nil, {"start_time"}, {"method"}, {"path"}, {"response_code"}, {"bytes_sent"}, {"x_forwarded_for"},
	}},
	{mark: "request.uri", fields: [...][]string{ // Kong
		{"client_ip"}, {"consumer.username"}, {"started_at"}, {"request.method"}, {"request.uri"},
		{"response.status"}, {"response.size"}, {"request.headers.x-forwarded-for"},
	}},
	{mark: "httpMethod", fields: [...][]string{ // AWS API Gateway
		{"ip", "sourceIp"}, {"user"}, {"requestTimeEpoch", "requestTime"}, {"httpMethod"}, {"path", "resourcePath"},
		{"status"}, {"responseLength"}, nil,
	}},
}

// w3c is the extended log of IIS and CloudFront, whose #Fields line names the cells.
var w3c = dialect{date: "date", took: []durationField{{"time-taken", time.Millisecond}}, spaces: []string{"+", "%20", `\x20`}, fields: [...][]string{
	{"c-ip"}, {"cs-username"}, {"time"}, {"cs-method"}, {"cs-uri-stem", "cs-uri"},
	{"sc-status"}, {"sc-bytes"}, {"x-forwarded-for", "cs(X-Forwarded-For)"},
}}

// textFormats are the text logs that need no flag, besides the combined log. The first that fits a line reads it.
var textFormats = sync.OnceValue(func() (formats []*LogFormat) {
	const (
		envoy    = `[$start_time] "$request" $status $_ `
		traffic  = `$_number $bytes_sent $_ $_ "$http_x_forwarded_for" "$_any`
		balancer = ` $_ $remote_addr:$_number $_ $_ $_ $_ $status $_ $_ $bytes_sent "$request"$_any`
		manager  = `$status - $request_method $_ $host "$request_uri" [Client $remote_addr] [Length $bytes_sent]$_any`
	)
	for _, row := range [][2]string{
		{"Envoy", envoy + traffic},
		{"Istio", envoy + `$_ $_ "$_failure" ` + traffic + `" $_ $_ $_ $remote_addr $_ $_`},
		{"AWS Application Load Balancer", `$_ $_` + balancer + `" $_ $start_time "$_any`},
		{"the same, before it logged the start", `$_ $start_time` + balancer},
		{"AWS Classic Load Balancer", `$start_time` + balancer},
		{"Amazon S3", `$_ $_ [$start_time] $remote_addr $remote_user $_ $_ $_ "$request" $status $_ $bytes_sent $_any`},
		{"Squid", `$msec$_spaces$request_time_ms $remote_addr $_/$status $bytes_sent $request_method $request_uri $remote_user $_any`},
		{"Nginx Proxy Manager's proxy hosts", `[$time_local] $_ $upstream_status ` + manager},
		{"its other hosts", `[$time_local] ` + manager},
		{"HAProxy", `$_syslog$remote_addr:$_number [$start_time] $_ $_ $_ $status $bytes_sent $_ $_ $_ $_ $_ $_captures"$request$_close$_any`},
	} {
		format, err := ParseLogFormat(row[1])
		if err != nil {
			panic(row[0] + ": " + err.Error())
		}
		formats = append(formats, format)
	}
	return formats
})

// captured is the dialect of a LogFormat. nginx's times are the request's end, and start_time is weir's own name.
var captured = dialect{
	took: []durationField{{"request_time_us", time.Microsecond}, {"request_time_ms", time.Millisecond}, {"request_time", time.Second}},
	fields: [...][]string{
		{"remote_addr", "realip_remote_addr"}, {"remote_user"}, {"start_time", "msec", "time_iso8601", "time_local"},
		{"request_method", "request.method"}, {"request_uri", "request.target", "uri"},
		{"status"}, {"body_bytes_sent", "bytes_sent"}, {"http_x_forwarded_for", "proxy_add_x_forwarded_for"},
	},
}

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
