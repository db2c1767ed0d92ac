package snapshot

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/frame"
	"github.com/weir/weir/internal/state"
)

// The bytes are worked out by hand, from docs/internals/snapshots.md.
func TestWriterFollowsTheFormat(t *testing.T) {
	var file bytes.Buffer
	w := NewWriter(&file, time.Unix(3, 4))
	set := w.Settings(plan.Settings{Plan: "p", Zone: "UTC", BillingDay: 9, Overrides: map[string]string{"b": "2/s", "a": "1/s"}})
	w.Tenant("acme", set, 0)
	w.Ledger("id")
	allowance := w.Allowance(Allowance{Limit: "5/s"})
	w.Key([]byte("k"), allowance, []state.Entry{{At: -2, Num: 300, Den: 7}, {At: 1, Num: 1, Den: 1}})
	w.Key([]byte("p"), allowance, []state.Entry{{At: 1, Num: 6, Den: 1, Pace: &state.Pace{Lead: 128, Room: 0}}})
	require.NoError(t, w.Close())

	want := "weirsnap\x02\x00\x00\x00" + "\x06\x04" +
		"S\x01p\x03UTC\x09\x02" + "\x01a\x031/s" + "\x01b\x032/s" +
		"T\x04acme\x01\x00" +
		"L\x02id" +
		"A\x035/s\x00\x00" +
		"K\x01k\x01\x02" + "\x03\xac\x02\x07" + "\x06\x01\x01" +
		"P\x01p\x01" + "\x02\x06\x01" + "\x80\x01\x00" +
		"E"
	assert.Equal(t, want, file.String()[:file.Len()-frame.ChecksumSize])
}
