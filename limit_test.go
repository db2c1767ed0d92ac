package weir_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

func TestParseLimitReadsEveryForm(t *testing.T) {
	for text, want := range map[string]weir.Limit{
		"100/s":                         weir.TokenBucket(100, sec, 100),
		"0/s":                           weir.TokenBucket(0, sec, 0),
		"100/s burst=20":                weir.TokenBucket(100, sec, 20),
		"token-bucket 100/s burst=20":   weir.TokenBucket(100, sec, 20),
		" token-bucket\t100/s\n":        weir.TokenBucket(100, sec, 100),
		"leaky-bucket 50/s":             weir.LeakyBucket(50, sec, 50),
		"leaky-bucket 50/s capacity=10": weir.LeakyBucket(50, sec, 10),
		"fixed-window 1000/h":           weir.FixedWindow(1000, time.Hour),
		"sliding-window 600/m":          weir.SlidingWindow(600, time.Minute, 10),
		"sliding-window 600/m slots=12": weir.SlidingWindow(600, time.Minute, 12),
		"sliding-log 2/10s":             weir.SlidingLog(2, 10*sec),
		"warm-up 100/s warmup=5s":       weir.WarmUp(100, sec, 5*sec),
	} {
		for _, text := range []string{text, strings.ToUpper(text)} {
			got, err := weir.ParseLimit(text)
			require.NoError(t, err, text)
			assert.Equal(t, want, got, text)
		}
	}
}

func TestParseLimitReadsEveryPeriod(t *testing.T) {
	for want, spellings := range map[time.Duration]string{
		ms:               "ms 1ms millisecond milliseconds 1000us 1000µs",
		sec:              "s 1s sec second seconds 1000ms Second",
		time.Minute:      "m 1m min minute minutes 60s 60seconds",
		time.Hour:        "h 1h hr hour hours 60m 1h0m0s",
		day:              "d 1d day days 24h",
		7 * day:          "7d 7days 168h",
		90 * time.Minute: "90m 1h30m 1.5h",
	} {
		for period := range strings.FieldsSeq(spellings) {
			got, err := weir.ParseLimit("5/" + period)
			require.NoError(t, err, period)
			assert.Equal(t, weir.TokenBucket(5, want, 5), got, period)
		}
	}
}

func TestLimitRoundTripsThroughText(t *testing.T) {
	for _, per := range []time.Duration{ms, ms + 1, 1500 * time.Microsecond, sec, sec + 1, 61 * sec, time.Hour + 1, day, 366 * day} {
		for _, n := range []int64{0, 1, 7, 10_000} {
			for _, want := range append(algorithms(n, per), weir.WarmUp(n, per, per/3)) {
				text, err := want.MarshalText()
				require.NoError(t, err, want)
				assert.Equal(t, want.String(), string(text))
				var got weir.Limit
				require.NoError(t, got.UnmarshalText(text))
				assert.Equal(t, want, got)
			}
		}
	}
}

func TestLimitDescribesItself(t *testing.T) {
	for text, limit := range map[string]weir.Limit{
		"token-bucket 6/m burst=2":    weir.TokenBucket(6, time.Minute, 2),
		"leaky-bucket 6/m capacity=2": weir.LeakyBucket(6, time.Minute, 2),
		"fixed-window 6/m":            weir.FixedWindow(6, time.Minute),
		"sliding-window 6/m slots=10": weir.SlidingWindow(6, time.Minute, 10),
		"sliding-log 6/m":             weir.SlidingLog(6, time.Minute),
		"warm-up 6/m warmup=5s":       weir.WarmUp(6, time.Minute, 5*sec),
	} {
		assert.Equal(t, text, limit.String())
		assert.Equal(t, strings.Fields(text)[0], limit.Algorithm())
		assert.EqualValues(t, 6, limit.N())
		assert.Equal(t, time.Minute, limit.Period())
	}
	assert.EqualValues(t, 2, weir.TokenBucket(6, sec, 2).Burst())
	assert.EqualValues(t, 2, weir.LeakyBucket(6, sec, 2).Burst())
	assert.Equal(t, 12, weir.SlidingWindow(6, sec, 12).Slots())
}

func TestLimitInJSON(t *testing.T) {
	var config struct{ Limit weir.Limit }
	require.NoError(t, json.Unmarshal([]byte(`{"Limit": "100/minute"}`), &config))
	require.Error(t, json.Unmarshal([]byte(`{"Limit": "fast"}`), &config))
	text, err := json.Marshal(config)
	require.NoError(t, err)
	assert.JSONEq(t, `{"Limit": "token-bucket 100/m burst=100"}`, string(text), "bad text leaves the limit as it was")

	_, err = weir.Limit{}.MarshalText()
	assert.Error(t, err, "the zero Limit has no text that reads back")
}

func TestParseLimitNamesTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		"":                            "n/period",
		"100":                         "n/period",
		"token-bucket":                "n/period",
		"bucket 1/s":                  `unknown algorithm "bucket"`,
		"/s":                          "whole number",
		"-1/s":                        "not negative",
		"fixed-window 1.5/s":          "whole number",
		"9223372036854775808/s":       "too large",
		"1/":                          "period",
		"1/0s":                        "period",
		"1/-1s":                       "period",
		"1/10":                        "period",
		"1/fortnight":                 "period",
		"1/999999999d":                "too long",
		"1/s burst=0":                 "burst must be at least 1",
		"1/s burst=x":                 "burst must be a whole number",
		"1/s burst=1 burst=2":         "once",
		"1/s slots=3":                 "takes burst=",
		"leaky-bucket 1/s burst=3":    "takes capacity=",
		"fixed-window 1/s burst=3":    "takes no option",
		"sliding-window 1/s slots=0":  "from 1 to 64",
		"sliding-window 1/s slots=65": "from 1 to 64",
		"warm-up 1/s":                 "warmup=",
		"1/s \x1b[2J":                 `\x1b`,
		strings.Repeat("9", 1<<20):    "bytes long",
	} {
		got, err := weir.ParseLimit(text)
		require.ErrorContains(t, err, cause, "%.40q", text)
		assert.NotContains(t, err.Error(), "\x1b")
		assert.Zero(t, got)
	}
}

func FuzzParseLimit(f *testing.F) {
	for _, text := range []string{
		"100/s", "0/ms burst=0", "10000000000/s", "1 / 366 days", "leaky-bucket 50/s capacity=10", "FIXED-WINDOW 1000/hour",
		"sliding-window 600/1h30m slots=12", "sliding-log 10000/10s", "warm-up 1/7d warmup=1.5us", "warm-up 4/s warmup=0",
		"", "1/s burst=9223372036854775807", "1/s \x1b[2J",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		limit, err := weir.ParseLimit(text)
		if err != nil {
			require.Zero(t, limit)
			return
		}
		written, err := limit.MarshalText()
		require.NoError(t, err)
		require.Equal(t, limit.String(), string(written))
		again, err := weir.ParseLimit(limit.String())
		require.NoError(t, err)
		require.Equal(t, limit, again)

		single, err := weir.NewSingle(limit)
		require.NoError(t, err)
		require.Equal(t, limit.N() > 0, single.Allow(), "the first unit passes unless n is 0")
		_, err = weir.New[string](limit)
		require.Equal(t, limit.Algorithm() == "warm-up", err != nil, "New: %v", err)
	})
}

func TestNewNamesTheCause(t *testing.T) {
	refused := func(cause string, limit weir.Limit, opts ...weir.Option) {
		t.Helper()
		l, err := weir.New[string](limit, opts...)
		assert.ErrorContains(t, err, cause, limit)
		assert.Nil(t, l)
	}
	refused("zero Limit", weir.Limit{})
	refused("Single", weir.WarmUp(1, sec, sec))
	refused("burst", weir.TokenBucket(1, sec, 0))
	refused("burst", weir.TokenBucket(1, sec, -1))
	refused("capacity", weir.LeakyBucket(1, sec, 0))
	refused("slots", weir.SlidingWindow(1, sec, 0))
	refused("slots", weir.SlidingWindow(1, sec, 65))
	refused("WithMaxKeys", weir.FixedWindow(1, sec), weir.WithMaxKeys(0))
	refused("WithMaxKeys", weir.FixedWindow(1, sec), weir.WithMaxKeys(-1))
	refused("WithClock", weir.FixedWindow(1, sec), weir.WithClock(nil))
	for _, limit := range append(algorithms(1, 0), algorithms(1, -sec)...) {
		refused("period", limit)
	}
	for _, limit := range algorithms(-1, sec) {
		refused("negative", limit)
	}
}
