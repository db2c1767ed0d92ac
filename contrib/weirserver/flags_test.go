package main

import (
	"flag"
	"io"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parseLine(line, token string) (*config, error) {
	env := map[string]string{tokenVariable: token}
	return parseFlags(strings.Fields(line), func(name string) string { return env[name] }, io.Discard)
}

func TestFlagMistakes(t *testing.T) {
	for line, want := range map[string]string{
		"":                                       "give -policy FILE or -envoy-config DIR",
		"-policy p -envoy-config d":              "not both",
		"-policy p -snapshot s -redis r":         "give -snapshot or -redis",
		"-policy p -advance 1s":                  "-advance needs -redis",
		"-envoy-config d -redis r -advance 1s":   "-advance needs -policy",
		"-envoy-config d -tenant-header X":       "-tenant-header needs -policy",
		"-policy p -snapshot-every 1s":           "-snapshot-every needs -snapshot",
		"-policy p -redis-fallback open":         "-redis-fallback needs -redis",
		"-policy p -redis r -redis-fallback ask": "want share, local, open or closed",
		"-policy p -redis r -redis-replicas 0":   "at least 1",
		"-policy p -tls-cert c":                  "-tls-cert needs -tls-key",
		"-policy p -tls-key k":                   "-tls-key needs -tls-cert",
		"-policy p -http 8080":                   "want HOST:PORT",
		"-policy p -http= -grpc=":                "both off",
		"-policy p -trusted proxy":               "want a network",
		"-policy p -trusted ::ffff:10.0.0.1":     "IPv4's form",
		"-policy p -tenant-header X:":            "want a header's name",
		"-policy p -label-header model":          "want LABEL=NAME",
		"-policy p -read-timeout 0":              "above 0",
		"-policy p -max-memory 1G":               "such as 512MiB",
		"-policy p -max-memory 512":              "at least 32MiB",
		"-policy p -max-memory 9999999999TiB":    "too large",
		"-policy p extra":                        `unexpected argument "extra"`,
		"-policy p -admin :6070":                 "needs a token",
		"-policy p -admin [::]:6070":             "needs a token",
		"-policy p -admin 192.0.2.1:6070":        "needs a token",
		"-policy p -grpc 0.0.0.0:8081":           "-trusted CIDR",

		"-policy p -label-header a=X -label-header a=Y":               "has a header already",
		"-policy p -redis r -redis-replicas 2 -redis-fallback closed": "needs -redis-fallback local",
		"-policy p -token-file " + tempFile(t, "token", "\n"):         "must hold one token",
		"-policy p -token-file " + t.TempDir() + "/none":              "-token-file: open",
	} {
		_, err := parseLine(line, "")
		assert.ErrorContains(t, err, want, line)
	}
}

func TestFlagsAccepted(t *testing.T) {
	c, err := parseLine("-policy p", "")
	require.NoError(t, err)
	assert.Equal(t, "127.0.0.1:8080 127.0.0.1:8081 127.0.0.1:6070", c.http.String()+" "+c.grpc.String()+" "+c.admin.String())
	assert.True(t, isTrusted(c.api.Trusted, "[::1]:1"))
	assert.True(t, isTrusted(c.api.Trusted, "127.0.0.1:1"))
	assert.False(t, isTrusted(c.api.Trusted, "127.0.0.6:1"))
	assert.False(t, isTrusted(c.api.Trusted, "10.0.0.1:1"))

	c, err = parseLine("-policy p -http [::1]:0 -admin :1 -grpc :2 -trusted 10.1.2.3/8 -trusted 192.0.2.1", "secret")
	require.NoError(t, err)
	assert.Equal(t, []bool{false, true, true}, []bool{c.http.exposed, c.admin.exposed, c.grpc.exposed})
	assert.Equal(t, []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("192.0.2.1/32")}, c.api.Trusted)
	assert.Equal(t, "secret", c.token)

	c, err = parseLine("-policy p -admin= -token-file "+tempFile(t, "token", "filed\n"), "secret")
	require.NoError(t, err)
	assert.Equal(t, "filed", c.token)
	assert.Nil(t, c.admin.addr)
}

func TestRedisFlagsPickTheFallback(t *testing.T) {
	for flags, want := range map[string]string{
		"":                                       "share",
		"-redis-fallback local":                  "local",
		"-redis-replicas 3":                      "local",
		"-redis-replicas 1 -redis-fallback open": "open",
	} {
		c, err := parseLine("-policy p -redis r "+flags, "")
		require.NoError(t, err)
		assert.Equal(t, want, c.redisFallback, flags)
		assert.Equal(t, "500ms", c.redisTimeout.String())
	}
}

func TestVersion(t *testing.T) {
	var out strings.Builder
	_, err := parseFlags([]string{"-version"}, os.Getenv, &out)
	require.ErrorIs(t, err, flag.ErrHelp)
	assert.Regexp(t, `^weirserver \S+ \(go.*\)\n$`, out.String())
}

func TestAdminTokenMustDiffer(t *testing.T) {
	_, err := parseFlags([]string{"-policy=p"}, func(string) string { return "same" }, io.Discard)
	assert.ErrorContains(t, err, "must differ")
}

func TestHelp(t *testing.T) {
	var help strings.Builder
	_, err := parseFlags([]string{"-help"}, os.Getenv, &help)
	require.ErrorIs(t, err, flag.ErrHelp)
	assert.Contains(t, help.String(), "Who is answered")
	assert.Contains(t, help.String(), "(default 127.0.0.1:6070)")
}
