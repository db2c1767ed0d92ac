package input

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// columnsOf writes each row as "milliseconds ip user method path status bytes network".
func columnsOf(name, text string, trusted ...netip.Prefix) (out []string) {
	src, err := Open(strings.NewReader(text), name, "", Options{
		Policy: true, Methods: true, Subject: "user", Cost: "bytes", Trusted: trusted,
		Labels: []Named{{"s", "status"}, {"n", "network"}},
	})
	for err == nil {
		var r Row
		if r, err = src.Next(); err == nil {
			x := r.Extras
			out = append(out, fmt.Sprintf("%d %s %s %s %s %s %d %s", r.Time/1e6-1e12, r.Key, r.Subject, x.Method, r.Route, x.Labels[0], r.Cost, x.Labels[1]))
		} else if errors.As(err, new(*RowError)) {
			out, err = append(out, "skip "+err.Error()), nil
		}
	}
	if !errors.Is(err, io.EOF) {
		out = append(out, "stop "+err.Error())
	}
	return out
}

const (
	combinedLine = `2001:db8::7 - al [09/Sep/2001:01:46:40 +0000] "PUT /a%20b?q HTTP/1.1" 201 9`
	caddyLine    = `{"ts":1000000000.25,"request":{"remote_ip":"2001:db8::7","method":"PUT","uri":"/a%20b?q",` +
		`"headers":{"X-Forwarded-For":["203.0.113.9","192.0.2.1, 2001:db8::8"]}},"user_id":"al","size":9,"status":201}`
)

// Each is a request from 2001:db8::7 that began at second 1e9, and ended two seconds later.
var dialectCases = map[string]struct {
	text, user string
	ms         int
	forwards   bool // for 192.0.2.1, who claims to forward for 203.0.113.9
}{
	"nginx": {combinedLine + ` "-" "a \"b\" c" "203.0.113.9, 192.0.2.1, 2001:db8::8"`, "al", 0, true},
	"Caddy": {caddyLine, "al", 250, true},
	"Traefik": {`{"ClientAddr":"[2001:db8::7]:80","ClientHost":"203.0.113.9, 192.0.2.1","ClientUsername":"al","DownstreamContentSize":9,"DownstreamStatus":201,` +
		`"RequestMethod":"PUT","RequestPath":"/a%20b?q","StartUTC":"2001-09-09T01:46:40.25Z","time":"2001-09-09T01:46:42Z"}`, "al", 250, true},
	"Cloudflare": {`{"ClientIP":"2001:db8::7","ClientRequestMethod":"PUT","ClientRequestURI":"/a%20b?q","EdgeEndTimestamp":1000000002250000000,` +
		`"EdgeStartTimestamp":1000000000250000000,"EdgeResponseBytes":9,"EdgeResponseStatus":201}`, "-", 250, false},
	"Google Cloud": {`{"httpRequest":{"remoteIp":"2001:db8::7","requestMethod":"PUT","requestUrl":"https://h.example/a%20b?q","responseSize":"9","status":201},` +
		`"receiveTimestamp":"2001-09-09T01:46:42Z","timestamp":"2001-09-09T01:46:40.25Z"}`, "-", 250, false},
	"Envoy": {`[2001-09-09T01:46:40.250Z] "PUT /a%20b?q HTTP/2" 201 - 4 9 2000 - "203.0.113.9,192.0.2.1,2001:db8::7" "a" "b" "id" "h.example" "-"`, "-", 250, true},
	"Istio": {`[2001-09-09T01:46:40.250Z] "PUT /a%20b?q HTTP/2" 201 - via_upstream - "-" 4 9 2000 1 "203.0.113.9,192.0.2.1" "a" x y z 192.0.2.66:1 - -" "id" "h.example" ` +
		`"10.0.0.2:80" inbound|80|| 10.0.0.3:1 10.0.0.2:80 [2001:db8::7]:5 - default`, "-", 250, true},
	"ALB": {`h2 2001-09-09T01:46:42.250000Z app/x/1 2001:db8::7:443 - -1 -1 -1 201 - 4 9 "PUT https://h.example:443/a%20b?q HTTP/2.0" "a b" - - - "Root=1" "-" "-" ` +
		`0 2001-09-09T01:46:40.250000Z "forward" "-" "-"`, "-", 250, false},
	"HAProxy":        {`2001:db8::7:443 [09/Sep/2001:01:46:40.250] in out/<NOSRV> 0/-1/-1/-1/+2000 201 +9 - - LR-- 1/1/0/0/0 0/0 {a b|c} {} "PUT /a%20b?q HTTP/1.1"`, "-", 250, false},
	"HAProxy syslog": {`Sep  9 01:46:42 lb haproxy[1]: 2001:db8::7:443 [09/Sep/2001:01:46:40.250] in~ out/s 0/0/0/1/2000 201 9 - - ---- 1/1/0/0/0 0/0 "PUT https://h.example/a%20b HTTP/2.0"`, "-", 250, false},
	"IIS": {"#Version: 1.0\n#Fields: date time c-ip\n#Fields: date time cs-method cs-uri-stem cs-username c-ip sc-status sc-bytes X-Forwarded-For\n" +
		"2001-09-09 01:46:40 PUT /a%20b al 2001:db8::7 201 9 203.0.113.9,+192.0.2.1", "al", 0, true},
	"CloudFront": {"#Fields: date time sc-bytes c-ip cs-method cs-uri-stem sc-status x-forwarded-for\n" +
		"2001-09-09\t01:46:40\t9\t2001:db8::7\tPUT\t/a%20b\t201\t203.0.113.9,%20192.0.2.1", "-", 0, true},
	"Docker":       {fmt.Sprintf(`{"log":%q,"stream":"stdout","time":"2001-09-09T01:46:42Z"}`, combinedLine+"\n"), "al", 0, false},
	"Docker split": {fmt.Sprintf(`{"log":%q,"stream":"stdout"}`+"\n"+`{"log":"\"\n","stream":"stdout"}`, combinedLine+` "`+strings.Repeat("x", dockerPiece)), "al", 0, false},
	"CRI":          {"2001-09-09T01:46:42Z stderr F " + caddyLine, "al", 250, true},
	"CRI split": {"2001-09-09T01:46:42Z stdout P " + combinedLine[:12] + "\n2001-09-09T01:46:42Z stderr F \n" +
		"2001-09-09T01:46:42Z stdout F " + combinedLine[12:], "al", 0, false},
}

func TestDialectsGiveTheAccessLogsColumns(t *testing.T) {
	var all string
	var wantAll []string
	for name, tc := range dialectCases {
		want := []string{fmt.Sprintf("%d 2001:db8::7 %s PUT /a b 201 9 2001:db8::/64", tc.ms, tc.user)}
		plain := want
		if name == "Traefik" { // it trusted its peer, so it names the client
			plain = []string{"250 192.0.2.1 al PUT /a b 201 9 192.0.2.1"}
		}
		all, wantAll = all+tc.text+"\n", append(wantAll, plain...)
		assert.Equal(t, plain, columnsOf("f", tc.text), name)
		if tc.text[0] == '{' {
			assert.Equal(t, plain, columnsOf("f.json", tc.text), name)
		}
		assert.Equal(t, want, columnsOf("f", tc.text, netip.MustParsePrefix("10.0.0.0/8")), "%s from a peer that is not trusted", name)
		if tc.forwards {
			want = []string{fmt.Sprintf("%d 192.0.2.1 %s PUT /a b 201 9 192.0.2.1", tc.ms, tc.user)}
		}
		assert.Equal(t, want, columnsOf("f", tc.text, netip.MustParsePrefix("2001:db8::/32")), name)
	}
	assert.Equal(t, wantAll, columnsOf("f", all), "joined end to end")
}

func TestLinesThatAreNoRequestAreCounted(t *testing.T) {
	for text, want := range map[string]string{
		`{"level":"info","ts":1,"msg":"serving"}`:             "skip f:1: want an access log",
		`{"ts":1,"request":{"remote_ip":"::1"},"err_id":"x"}`: "skip f:1: want an access log",
		`[{"ts":1}]`:                                       "skip f:1: " + errArray.Error(),
		"2001-09-09T01:46:42Z stderr F starting":           "skip f:1: want an access log",
		"2001-09-09T01:46:42Z stdout P " + combinedLine:    "skip f:1: " + errUnfinished.Error(),
		`{"log":"{\n\"ts\":1}\n","stream":"stdout"}`:       "skip f:1: want an access log",
		"#Fields: date time c-ip\n2001-09-09 01:46:40":     "skip f:2: the line has 2 fields, and #Fields names 3",
		"#Fields: date time c-ip\n2001-09-09 01:46:40 ::1": `stop f: read as an access log (see -format): no column "bytes" for -cost`,
	} {
		got := columnsOf("f", text)
		require.Len(t, got, 1, text)
		assert.Contains(t, got[0], want)
	}
}

func TestAServersOtherMessagesAreNoClient(t *testing.T) {
	got := readAll(strings.NewReader(`{"time":1,"msg":"starting"}`+"\n"+dialectCases["Traefik"].text), JSONL, Options{})
	require.Len(t, got, 2)
	assert.Contains(t, got[0], "skip f:1:")
	assert.Equal(t, "2: 1000000000 192.0.2.1 1", got[1])
}

func TestAFilesOwnColumnsComeFirst(t *testing.T) {
	read := func(text string, format Format, key string) []string {
		return readAll(strings.NewReader(text), format, Options{Key: key})
	}
	assert.Equal(t, []string{"2: 1 lan 1"}, read("time,ip,network\n1,::1,lan", CSV, "network"))
	assert.Equal(t, []string{"2: 1 ::/64 1"}, read("time,Client IP\n1,[::1]:80", CSV, "network"))
	assert.Equal(t, []string{"1: 1000000002 al 1"}, read(dialectCases["Traefik"].text, JSONL, "ClientUsername"))
	assert.Equal(t, []string{"1: 1000000000 al 1"}, read(caddyLine, Log, "user_id"))
}

func FuzzDialects(f *testing.F) {
	for _, tc := range dialectCases {
		f.Add(tc.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rows := columnsOf("f", text, netip.MustParsePrefix("::/0"))
		require.LessOrEqual(t, len(rows), 2+strings.Count(text, "\n")+strings.Count(text, "\r"))
	})
}
