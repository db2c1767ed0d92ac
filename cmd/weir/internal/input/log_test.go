package input

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const stamp = "[01/Jan/1970:01:00:07 +0100]"

// logCells returns a line's columns, or why it cannot be read.
func logCells(t *testing.T, line string) string {
	src, err := Open(strings.NewReader(line), "f", "", Options{Policy: true})
	require.NoError(t, err)
	row, err := src.Next()
	if err != nil {
		cause, _, _ := strings.Cut(err.Error(), "; the line reads")
		return cause
	}
	require.EqualValues(t, 7e9, row.Time)
	c := src.(*accessLog).cells
	return fmt.Sprintf("%s|%s|%s|%s|%s|%s", c[ipCell], c[userCell], c[methodCell], c[pathCell], c[statusCell], c[bytesCell])
}

func TestLogLines(t *testing.T) {
	const get = ` "GET /a HTTP/1.1" 200 5`
	for line, want := range map[string]string{
		"192.0.2.1 - - T" + get:                                     "192.0.2.1|-|GET|/a|200|5",
		"\uFEFF  ::1 - al T" + get + ` "-" "x] \"y" 0.003`:          "::1|al|GET|/a|200|5",
		"unix: - a [b] c T" + get:                                   "unix:|a [b] c|GET|/a|200|5",
		`h.example - x [02/Jan/1970:00:00:00 +0000] \"GET T` + get:  `h.example|x [02/Jan/1970:00:00:00 +0000] "GET|GET|/a|200|5`,
		`192.0.2.1 - \"\\\t\xff\x5C\x22\xzz\ T` + get:               "192.0.2.1|\"\\\t\xff\\\"\\xzz\\|GET|/a|200|5",
		`192.0.2.1 - "" T` + get:                                    `192.0.2.1|""|GET|/a|200|5`,
		"192.0.2.1 ident al T" + get:                                "192.0.2.1|al|GET|/a|200|5",
		"www.example:443 192.0.2.1 - - T" + get:                     "192.0.2.1|-|GET|/a|200|5",
		`192.0.2.1 - - T "GET /a%20b/\"c\\?q=%zz HTTP/1.0" 304 -`:   `192.0.2.1|-|GET|/a b/"c\|304|0`,
		`192.0.2.1 - - T "GET /a b HTTP/1.1" 400 0`:                 "192.0.2.1|-|GET|/a b|400|0",
		`192.0.2.1 - - T "GET http://h.example/x?y HTTP/1.1" 200 1`: "192.0.2.1|-|GET|/x|200|1",
		`192.0.2.1 - - T "GET /%zz\\" 400 0`:                        `192.0.2.1|-|GET|/%zz\|400|0`,
		`192.0.2.1 - - T "\x16\x03" 400 0`:                          "192.0.2.1|-|\x16\x03||400|0",
		`192.0.2.1 - - T "" 400 0`:                                  "192.0.2.1|-|||400|0",
		`192.0.2.1 - - T "GET /a HTTP/1.1"`:                         "192.0.2.1|-|GET|/a||",
		`192.0.2.1 - - T "GET /a`:                                   "f:1: " + errCutOff.Error(),
		"192.0.2.1:50001 - - T" + get:                               "192.0.2.1|-|GET|/a|200|5",
		"[2001:db8::1]:50001 - - T" + get:                           "2001:db8::1|-|GET|/a|200|5",
		"b.log:192.0.2.1 - - T" + get:                               "f:1: " + errClient.Error(),
		"12:192.0.2.1 - - T" + get:                                  "f:1: " + errClient.Error(),
		"time,client":                                               "f:1: " + errNotLog.Error(),
		"Jan 1 00:00:07 web nginx: 192.0.2.1 - - T" + get:           "f:1: " + errClient.Error(),
		"192.0.2.1, 192.0.2.2 - - T" + get:                          "192.0.2.1|-|GET|/a|200|5",
		"2001:db8::1, 192.0.2.2 - - T" + get:                        "2001:db8::1|-|GET|/a|200|5",
		"2001:db8::1:80 h.example - al T" + get:                     "h.example|al|GET|/a|200|5",
		"www.example 192.0.2.1 - - T" + get:                         "192.0.2.1|-|GET|/a|200|5",
		"2001:db8::1 192.0.2.2 - - T" + get:                         "f:1: " + errClient.Error(),
		"192.0.2.1 192.0.2.2 - - T" + get:                           "f:1: " + errClient.Error(),
	} {
		assert.Equal(t, want, logCells(t, strings.Replace(line, " T ", " "+stamp+" ", 1)), line)
	}
}

func TestLogColumns(t *testing.T) {
	text := "192.0.2.1 - al " + stamp + ` "GET /a HTTP/1.1" 200 5` + "\r\n\r\n192.0.2.1 - bo " + stamp + ` "GET /a HTTP/1.1"`
	assert.Equal(t, []string{"1: 7 al 5", `skip f:3: no value in column "bytes"`},
		readAll(strings.NewReader(text), Log, Options{Key: "User", Cost: "BYTES"}))
	assert.Contains(t, readAll(strings.NewReader(text), Log, Options{Key: "host"})[0], `no column "host" for -key; the columns are "ip", "user"`)
}

// FuzzLog reads any text, and reads back any user and method as either server escapes them.
func FuzzLog(f *testing.F) {
	f.Add(`x] "GET / [`, `\"`, false)
	f.Add("a\\x22\n\xff ", "\\", true)
	f.Add("192.0.2.1 - - "+stamp+` "GET /%41 HTTP/1.1" 200 -`, "GET", true)
	f.Fuzz(func(t *testing.T, user, method string, apache bool) {
		rows := readAll(strings.NewReader(user), Log, Options{Policy: true, Key: "path", Cost: "bytes"})
		require.LessOrEqual(t, len(rows), 1+strings.Count(user, "\n")+strings.Count(user, "\r"))

		escape := func(s string) string {
			var b strings.Builder
			for _, c := range []byte(s) {
				switch special := c == '"' || c == '\\'; {
				case special && apache:
					b.Write([]byte{'\\', c})
				case special || c < ' ' || c > '~':
					fmt.Fprintf(&b, `\x%02X`, c)
				default:
					b.WriteByte(c)
				}
			}
			return b.String()
		}
		if method = strings.ReplaceAll(method, " ", ""); len(user)+len(method) < maxKey {
			line := "192.0.2.1 - " + escape(user) + " " + stamp + ` "` + escape(method) + ` / HTTP/1.1" 200 5 "-" "-"`
			require.Equal(t, "192.0.2.1|"+user+"|"+method+"|/|200|5", logCells(t, line))
		}
	})
}
