package envoy

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/watch"
)

var badFiles = map[string]string{
	"":                               "line 1: the file is empty",
	"domain: d\n x: [":               "line 2: mapping values",
	"descriptors: []":                "line 1: the file has no domain",
	"domain: d\ndomain: e":           `line 2: mapping key "domain" already defined`,
	"domain: d\n---\ndomain: e":      "line 2: a second YAML document",
	"domain: d\ndescriptors: 3":      "line 2: cannot unmarshal !!int `3` into a list",
	"domain: d\ndescriptors: [a]":    "line 2: a list item must be a mapping",
	"domain: !!binary /w==":          "line 1: !!binary",
	"domain: d\nmetadata: &a [*a]":   "line 2: the nesting is deeper",
	domain("key: a, vaule: 1"):       `line 3: unknown key "vaule"`,
	domain("key: a, value: 1.5"):     `line 3: "1.5" is a float`,
	domain("value: a"):               "line 3: the descriptor has no key",
	domain("key: a, shadow_mode: 2"): "line 3: cannot unmarshal",

	domain("key: a_b", "key: a, value: b"):                                    `line 4: the descriptor "a_b" appears twice`,
	domain("key: a, share_threshold: true"):                                   "line 3: share_threshold needs a *",
	domain("key: a, rate_limit: {}"):                                          `line 3: the unit is ""`,
	domain("key: a, rate_limit: {unit: unknown}"):                             `line 3: the unit is "unknown"`,
	domain("key: a, rate_limit: {unit: day, unlimited: true}"):                "line 3: an unlimited rate_limit cannot have a unit",
	domain("key: a, rate_limit: {unit: day, requests_per_unit: -1}"):          "line 3: cannot unmarshal",
	domain("key: a, rate_limit: {unit: day, requests_per_unit: 4294967296}"):  "line 3: cannot unmarshal",
	domain("key: a, rate_limit: {unit: day, name: n, replaces: [{name: n}]}"): "line 3: replaces must name another rule",
	domain("key: a, rate_limit: {unit: day, name: n, replaces: [{}]}"):        "line 3: replaces must name another rule",
}

func TestLoadErrors(t *testing.T) {
	dir := t.TempDir()
	refused := func(text, want string) {
		write(t, dir, "bad.yaml", text)
		_, err := loadDir(Options{}, dir)
		assert.ErrorContains(t, err, filepath.Join(dir, "bad.yaml")+": ")
		assert.ErrorContains(t, err, want)
	}
	for text, want := range badFiles {
		refused(text, want)
	}
	bomb := "domain: d\nmetadata:\n  a0: &a0 " + strings.Repeat("x", 1000) + "\n"
	for i := range 30 {
		bomb += fmt.Sprintf("  a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	refused(bomb, "too large once its aliases are written out")
	refused("metadata: {"+strings.Repeat("a,", maxMapKeys+1)+"}", "more than 1000 keys")
	refused(strings.Repeat(" ", maxFileSize+1), "over 4 MiB")
	_, err := loadDir(Options{}, filepath.Join(dir, "missing"))
	assert.ErrorIs(t, err, os.ErrNotExist)
}

func TestLoadDirectory(t *testing.T) {
	dir := t.TempDir()
	load := func(variable string) (*Config, error) {
		return loadDir(OptionsFromEnv(func(name string) string { return fmt.Sprint(name == variable) }), dir)
	}
	c, err := load("")
	require.NoError(t, err)
	assert.Empty(t, c.domains)

	write(t, dir, "sub/a.txt", domain("key: a"))
	write(t, dir, ".b", domain("key: b"))
	require.NoError(t, os.Symlink(dir, filepath.Join(dir, "sub", "loop")))
	_, err = load("")
	assert.ErrorContains(t, err, `a.txt: line 1: the domain "d" is also in `+filepath.Join(dir, ".b"))
	for variable, want := range map[string]int{"RUNTIME_IGNOREDOTFILES": 1, "MERGE_DOMAIN_CONFIG": 2} {
		c, err = load(variable)
		require.NoError(t, err)
		assert.Len(t, c.domains["d"].children, want)
	}
	write(t, dir, ".b", domain("key: a"))
	_, err = load("MERGE_DOMAIN_CONFIG")
	assert.ErrorContains(t, err, "appears twice")
}

func TestWatchAConfigMap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, version := t.TempDir(), 0
		publish := func(text string) {
			version++
			name := fmt.Sprint("..", version)
			write(t, dir, name+"/d.yaml", text)
			require.NoError(t, os.Symlink(name, filepath.Join(dir, "..tmp")))
			require.NoError(t, os.Rename(filepath.Join(dir, "..tmp"), filepath.Join(dir, "..data")))
		}
		publish(domain("key: a, " + perDay(10)))
		require.NoError(t, os.Symlink("..data/d.yaml", filepath.Join(dir, "d.yaml")))
		c, err := loadDir(Options{}, dir)
		require.NoError(t, err)
		var reloads, failures atomic.Int64
		s := New(newEngine(t, Policy()), c, Options{})
		files := s.Files(dir)
		files.OnError = func(error) { failures.Add(1) }
		files.Parse = func(read []watch.File) (func() error, error) {
			apply, err := s.Files(dir).Parse(read)
			return func() error { reloads.Add(1); return apply() }, err
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() { assert.ErrorIs(t, files.Watch(ctx), context.Canceled) }()
		time.Sleep(3*time.Second + time.Millisecond)
		for i := range 8 {
			publish(domain("key: a, " + perDay(13+i)))
			time.Sleep(500 * time.Millisecond)
			play(t, s, fmt.Sprint("a=1 +0 -> ok ", 13+i))
		}
		play(t, s, "a=1 -> ok 19")
		time.Sleep(3 * time.Second)
		play(t, s, "a=1 -> ok 18")
		publish("domain: [")
		time.Sleep(5 * time.Second)
		play(t, s, "a=1 -> ok 17")
		require.NoError(t, os.Remove(filepath.Join(dir, "..data")))
		time.Sleep(5 * time.Second)
		play(t, s, "a=1 -> ok 16")
		assert.EqualValues(t, 1+8, reloads.Load(), "the first poll, and each change")
		assert.EqualValues(t, 2, failures.Load())
	})
}

func TestWildcardsAgreeWithRegexp(t *testing.T) {
	words := []string{""}
	for i := 0; len(words[i]) < 4; i++ {
		words = append(words, words[i]+"a", words[i]+"b", words[i]+"*")
	}
	for _, pattern := range words {
		if parts := strings.Split(pattern, "*"); len(parts) > 1 {
			re := regexp.MustCompile("^" + strings.Join(parts, ".*") + "$")
			for _, text := range words {
				require.Equal(t, re.MatchString(text), fits(parts, text), "%s %s", pattern, text)
			}
		}
	}
	assert.False(t, fits(strings.Split(strings.Repeat("*a", 1000)+"*b", "*"), strings.Repeat("a", 1<<20)))
}

func FuzzParse(f *testing.F) {
	for text := range badFiles {
		f.Add(text)
	}
	f.Add(domain("key: a, value: 'x*', share_threshold: true, metadata: {1: [.nan]}, rate_limit: &r {unit: day}", "key: b, rate_limit: {<<: *r}"))
	e := newEngine(f, Policy())
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Options{}.Parse([]watch.File{{Path: "f.yaml", Data: []byte(text)}})
		if err != nil {
			require.ErrorContains(t, err, "f.yaml: ")
			return
		}
		s := New(e, c, Options{Headers: true, Metadata: true})
		for name, root := range c.domains {
			for label := range root.children {
				req := call("k=v")
				req.Domain, req.Descriptors[0].Entries[0].Key = name, label
				resp, err := s.ShouldRateLimit(t.Context(), req)
				require.NoError(t, err)
				require.NotNil(t, resp.DynamicMetadata)
			}
		}
	})
}
