package weirhttp_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/weirhttp"
)

func TestContentBytesAreNamed(t *testing.T) {
	for name, want := range map[string]string{"default": `"default";q=5;qu="content-bytes";w=60`, "other": `"default";q=5;w=60`} {
		h := bothForms(t, "5/m", new(clock), weirhttp.WithContentBytes(name))["Quota"]
		assert.Equal(t, want, record(h).Header().Get("RateLimit-Policy"))
	}
}

func TestUnixProxy(t *testing.T) {
	trusting, wary := weirhttp.ClientIPBehindUnixSocket(netip.MustParsePrefix("10.0.0.0/8")), weirhttp.ClientIP()
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, r.RemoteAddr, wary(r))
		if key := trusting(r); key != r.RemoteAddr {
			_, _ = io.WriteString(w, key)
		}
	})}
	go func() { _ = server.Serve(listener) }()
	defer func() { assert.NoError(t, server.Close()) }()
	client := http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", socket)
	}}}
	for forwarded, want := range map[string]string{"192.0.2.1, 198.51.100.7, 10.0.0.3": "198.51.100.7", "192.0.2.1, junk": "", "": ""} {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://localhost/", nil)
		require.NoError(t, err)
		r.Header.Set("X-Forwarded-For", forwarded)
		resp, err := client.Do(r)
		require.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		assert.Equal(t, want, string(body), forwarded)
	}

	// Other peers gain no trust, with an address or without.
	for peer, want := range map[string]string{"203.0.113.5:1": "203.0.113.5", "pipe": "pipe"} {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr = peer
		r.Header.Set("X-Forwarded-For", "192.0.2.1")
		assert.Equal(t, want, trusting(r))
	}
}
