package freqcap_test

import (
	"bytes"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/freqcap"
)

func TestAddressesAndDigestsSurviveARestart(t *testing.T) {
	addr := netip.MustParseAddr
	checkRestart(t, addr("::ffff:192.0.2.1"), addr("192.0.2.1"), addr("192.0.2.2"))
	checkRestart(t, [32]byte{31: 1}, [32]byte{31: 1}, [32]byte{31: 2})
}

func checkRestart[K weir.Key](t *testing.T, user, same, other K) {
	t.Helper()
	items := []freqcap.Item{{ID: 1, Caps: []freqcap.Cap{{N: 1, Per: time.Hour}}}}
	before, err := freqcap.New[K](items)
	require.NoError(t, err)
	after, err := freqcap.New[K](items)
	require.NoError(t, err)
	require.True(t, take(before, user, 1))
	_, err = after.ReadFrom(bytes.NewReader(save(t, before)))
	require.NoError(t, err)
	require.False(t, passes(after, same, 1))
	require.True(t, passes(after, other, 1))
}
