package snapshot

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/weir/weir/internal/state"
)

func units(n uint64) []state.Entry { return []state.Entry{{Num: n, Den: 1}} }

func TestPresentID(t *testing.T) {
	for saved, want := range map[string]string{
		"site:token-bucket:g":               "site:token-bucket:g",
		"user:fixed-window/1000:s:free":     "user:fixed-window/1000:s",
		"loginLOCK:leaky-bucket:s,ip:a%3Ab": "loginLOCK:leaky-bucket:s,ip",
		"day:paced/day:t":                   "day:calendar/day:t",
		"paced%2Fday:paced/month:t,ip:pro":  "paced%2Fday:calendar/month:t,ip",
		"":                                  "",
		"day:paced/day":                     "day:paced/day",
		"day:paced/day:s:free:more":         "day:paced/day:s:free:more",
	} {
		assert.Equal(t, want, presentID(saved))
	}
}

func TestPacedUsage(t *testing.T) {
	saved := func(lead uint64) []state.Entry {
		return []state.Entry{{At: 5, Num: lead, Den: 1}, {At: 5, Num: 31, Den: 1}, {At: 5, Num: 70, Den: 1}}
	}
	assert.Equal(t, []state.Entry{{At: 5, Num: 70, Den: 1, Pace: &state.Pace{Lead: 1000, Room: 30}}}, pacedUsage(saved(1001)))
	assert.Equal(t, state.Horizon, pacedUsage(saved(math.MaxUint64))[0].Pace.Lead)
	assert.Nil(t, pacedUsage(saved(1)[:2]))
	assert.Nil(t, pacedUsage(append(saved(1), units(1)...)))
}

func TestFormat1TellsARepeatFromAnotherPlan(t *testing.T) {
	f := newFormat1()
	for i, step := range []struct {
		id, key string
		ok      bool
	}{
		{"l:calendar/day:s:free", "ann", true},
		{"l:calendar/day:s:pro", "ann", true},
		{"l:paced/day:s:free", "ann", true},
		{"l:calendar/day:s:free", "bob", true},
		{"l:calendar/day:s:free", "ann", false},
		{"l:calendar/day:s:pro", "ann", false},
	} {
		assert.Equal(t, "l:calendar/day:s", f.beginLedger(step.id))
		added, ok := f.add([]byte(step.key), units(7))
		assert.Equal(t, step.ok, ok, "step %d", i)
		if step.ok {
			assert.Equal(t, units(7), added, "step %d", i)
		}
	}
}

func TestFormat1KeepsTheLongestLockout(t *testing.T) {
	f := newFormat1()
	for i, step := range []struct {
		id, key string
		left    uint64
		added   int64
	}{
		{"aLOCK:leaky-bucket:s:free", "ann", 500, 500},
		{"aLOCK:leaky-bucket:s:pro", "ann", 200, 0},
		{"aLOCK:leaky-bucket:s:gold", "ann", 900, 400},
		{"aLOCK:leaky-bucket:s:gold", "bob", 300, 300},
		{"bLOCK:leaky-bucket:s:gold", "ann", 100, 100},
	} {
		f.beginLedger(step.id)
		added, ok := f.add([]byte(step.key), units(step.left))
		assert.True(t, ok)
		assert.Equal(t, step.added, state.Units(added), "step %d", i)
	}
}
