package nearest

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSlip(t *testing.T) {
	for want, slips := range map[string][]string{
		"model":  {"Model", "MODEL", "models", "xmodel", "modl", "odel", "mode", "modal", "omdel", "mdoel", "MDOEL", "Models"},
		"région": {"RÉGION", "region", "érgion", "rgion"},
		"a":      {"", "b", "ab"},
	} {
		for _, got := range slips {
			assert.True(t, Slip(got, want), got)
			assert.True(t, Slip(want, got), got)
		}
	}
	for _, got := range []string{"model", "", "mod", "modelss", "ledom", "medol", "omdle", "omdels", "region"} {
		assert.False(t, Slip(got, "model"), got)
		assert.False(t, Slip("model", got), got)
	}
	assert.Zero(t, testing.AllocsPerRun(10, func() { Slip("MDOEL", "model") }))
}
