package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// No test may write to the user's state folder. A folder cannot be made under the test binary,
// so a server keeps no usage unless its test gives it a place. A child keeps the place that it was given.
func init() {
	if os.Getenv(roleVariable) != "" && os.Getenv("XDG_STATE_HOME") != "" {
		return
	}
	self, err := os.Executable()
	if err == nil {
		err = os.Setenv("XDG_STATE_HOME", self)
	}
	if err != nil {
		panic(err)
	}
}

func parseArgs(t *testing.T, args ...string) *config {
	c, err := parseLine(strings.Join(args, " "), "")
	require.NoError(t, err)
	return c
}

func TestDefaultSnapshot(t *testing.T) {
	home := t.TempDir()
	t.Setenv("XDG_STATE_HOME", "relative/so/ignored")
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	policy := "-policy=" + tempFile(t, "p.yaml", policyOf("calendar 10/month"))
	const anyPort = "-http=127.0.0.1:0 -grpc=127.0.0.1:0"
	// Each server of a round runs beside the others, and takes until it is denied.
	round := func(servers ...string) (passed []int) {
		for _, flags := range servers {
			b, err := openBackend(parseArgs(t, policy, flags))
			require.NoError(t, err)
			defer func() { require.NoError(t, b.close()) }()
			n := 0
			for ; n < 99; n++ {
				resp, err := b.envoy.ShouldRateLimit(t.Context(), tenantCall("acme"))
				require.NoError(t, err)
				if resp.GetOverallCode().String() != "OK" {
					break
				}
			}
			passed = append(passed, n)
		}
		return passed
	}
	other := "-policy=" + tempFile(t, "p.yaml", policyOf("calendar 10/month"))
	servers := []string{"", "-http=127.0.0.1:9", anyPort, anyPort, other, "-snapshot=off"}
	assert.Equal(t, []int{10, 10, 10, 10, 10, 10}, round(servers...))
	assert.Equal(t, []int{0, 0, 0, 0, 0, 10}, round(servers...))
	files, err := filepath.Glob(filepath.Join(home, ".local", "state", "weirserver", "*.snap"))
	require.NoError(t, err)
	assert.Len(t, files, 5)
	assert.NoFileExists(t, "off")
}

func TestRunsWithNoStateFolder(t *testing.T) {
	t.Parallel()
	c := startChild(t, "-policy", tempFile(t, "p.yaml", policyOf("calendar 10/month")))
	assert.Contains(t, c.logged(), "a restart will forget usage")
	assert.Equal(t, 200, c.take())
}
