package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReadmeShowsGrantsAndThenADenial(t *testing.T) {
	args := strings.Fields(quoted(t, "README.md", `(?m)^go run -C contrib/weirserver \. (.*)$`)[0])
	curl := quoted(t, "README.md", `(?m)^for i in ([\d ]+); do curl -so /dev/null -w '%\{http_code\}\\n' -d '(.*)' http://([^/]+)(\S+); done$`)
	turns, body, host, path := strings.Fields(curl[0]), curl[1], curl[2], curl[3]

	c, err := parseFlags(args, func(string) string { return "" }, t.Output())
	require.NoError(t, err)
	assert.Equal(t, c.http.String(), host)

	server := startChild(t, args...)
	var statuses []int
	for range turns {
		// curl -d sends this type.
		status, _ := ask(t, "POST", "http://"+server.http+path, body, "Content-Type", "application/x-www-form-urlencoded")
		statuses = append(statuses, status)
	}
	assert.Equal(t, []int{200, 200, 200, 200, 200, 429}, statuses)
}
