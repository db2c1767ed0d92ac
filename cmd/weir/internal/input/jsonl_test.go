package input

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestJSONLines(t *testing.T) {
	for line, want := range map[string]string{
		`{"time":1,"client id":"a","n":2}`:                                    "1: 1 a 2",
		` { "N" : "2" , "x":[{"n":"]}"}], "ClientID" : 42, "@timestamp":1 } `: "1: 1 42 2",
		`{"time":" 1970-01-01 00:00:01 ","client id":true,"n":2.000}`:         "1: 1 true 2",
		`{"time":1.7E+9,"client id":"\u00e9\ud83d\ude00\n\/ ","n":2e0}`:       "1: 1700000000 é😀\n/ 2",
		`{"time":1.500,"client id":"\ud800\u0041","n":2}`:                     "1: 1 \xed\xa0\x80A 2",
		"{\"time\":1,\"client id\":\"\xff\\\\\",\"n\":2}":                     "1: 1 \xff\\ 2",
		`{"time":1,"client id":null,"n":2}`:                                   `skip f:1: no value in column "client id"`,
		`{"time":1,"n":2}`:                                                    `skip f:1: no column "client id" for -key; the columns are "time", "n"`,
		`{}`:                                                                  `skip f:1: no column "time" or "timestamp" for -time`,
		`{"time":1,"client id":"a","n":2,"n":3}`:                              "skip f:1: columns 3 and 4 could both be -cost",
		`{"time":1,"client id":"a","n":1.500}`:                                `skip f:1: cost "1.5000" is not a whole number`,
		`{"time":1,"client id":"a","n":"1,500"}`:                              `stop f:1: cost "1,500" is ambiguous`,
		`{"time":1,"client id":"a","n":2}{"time":2}`:                          "skip f:1: the line is not a JSON object: invalid character",
		`Requests`:     "skip f:1: the line is not a JSON object",
		`[{"time":1}]`: "stop f:1: the file is a JSON array",
	} {
		for _, text := range []string{line, "\uFEFF" + line + "\r\n \r\n"} {
			got := readAll(strings.NewReader(text), JSONL, allColumns)
			require.Len(t, got, 1, line)
			assert.True(t, strings.HasPrefix(got[0], want), "%s gave %q", line, got[0])
		}
	}
}

func TestJSONLinesMayDifferAndNest(t *testing.T) {
	const text = `{"time":1,"req":{"ip":"a","empty":{}},"user":"u"}` + "\n" + `{"req":{"ip":"b"},"time":2}`
	opts := Options{Policy: true, Key: "req.ip", Subject: "user"}
	assert.Equal(t, []string{"1: 1 a 1", "2: 2 b 1"}, readAll(strings.NewReader(text), JSONL, opts))
	opts.Subject = "usr"
	assert.Contains(t, readAll(strings.NewReader(text), JSONL, opts), `stop f: no column "usr" for -subject; the columns are "time", "req.ip", "user"`)
}

// FuzzJSONLines holds the reading of a member to encoding/json's, where that loses nothing.
func FuzzJSONLines(f *testing.F) {
	f.Add(`"a\u00e9\ud83d\ude00\\\"", "x": [1, {"y": "}"}], "z": {"a": -1.5e3 }`)
	f.Fuzz(func(t *testing.T, members string) {
		line := `{"time":1,"k":` + members + `}`
		rows := readAll(strings.NewReader(line), JSONL, Options{Key: "k"})
		var want map[string]any
		if strings.ContainsAny(line, "\r\n") || json.Unmarshal([]byte(line), &want) != nil || !strings.HasPrefix(rows[0], "1: ") {
			return
		}
		if key, ok := want["k"].(string); ok && !strings.ContainsRune(key, utf8.RuneError) {
			require.Equal(t, []string{"1: 1 " + strings.TrimSpace(key) + " 1"}, rows)
		}
	})
}
