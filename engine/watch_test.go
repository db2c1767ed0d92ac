package engine_test

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

// settled is long enough for Watch to apply a file.
const settled = 1500 * time.Millisecond

func quotaFile(n int) string {
	return fmt.Sprintf("version: 1\ndefault_plan: free\nplans:\n  free:\n    - {name: n, limit: %d/h}\n", n)
}

func writeText(t *testing.T, path, text string) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

// watching runs f while an Engine that started from path watches it. It gets the errors so far from reported.
func watching(t *testing.T, path string, f func(t *testing.T, s *scene, reported func() []error)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		errs := make(chan error, 100)
		e := must(engine.New(must(engine.LoadPolicy(path)), engine.WithErrorHandler(func(err error) { errs <- err })))
		go func() { assert.ErrorIs(t, e.Watch(t.Context(), path), context.Canceled) }()
		time.Sleep(time.Millisecond) // so that the test never acts at the instant of a read
		f(t, &scene{Engine: e, t: t}, func() (all []error) {
			for len(errs) > 0 {
				all = append(all, <-errs)
			}
			return all
		})
		assert.Empty(t, errs)
	})
}

func TestWatchNeverAppliesHalfAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "policy.yaml")
	writeText(t, path, quotaFile(5))
	watching(t, path, func(t *testing.T, s *scene, _ func() []error) {
		text := quotaFile(7) + "    - {name: m, limit: 9/h}\n    - {name: k, limit: 3/h}\n"
		for n := range len(text) + 1 {
			writeText(t, path, text[:n])
			time.Sleep(900 * time.Millisecond)
			s.left(5)
		}
		time.Sleep(settled)
		s.left(7, 9, 3)
	})
}

func TestWatchFollowsASwappedLink(t *testing.T) {
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	publish := func(n int) {
		version := fmt.Sprint("..", n)
		require.NoError(t, os.Mkdir(in(version), 0o700))
		writeText(t, in(version+"/policy.yaml"), quotaFile(n))
		require.NoError(t, os.Chtimes(in(version+"/policy.yaml"), time.Unix(1, 0), time.Unix(1, 0)))
		require.NoError(t, os.Symlink(version, in("..data_tmp")))
		require.NoError(t, os.Rename(in("..data_tmp"), in("..data")))
		require.NoError(t, os.RemoveAll(in(fmt.Sprint("..", n-1))))
	}
	if err := os.Symlink("..data/policy.yaml", in("policy.yaml")); err != nil {
		t.Skip(err)
	}
	publish(1)
	watching(t, in("policy.yaml"), func(_ *testing.T, s *scene, _ func() []error) {
		for n := 2; n < 5; n++ {
			publish(n)
			time.Sleep(settled)
			s.left(int64(n))
		}
	})
}

func TestWatchReportsABadFileOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), "policy.yaml")
	for want, spoil := range map[string]func(){
		"line 5":             func() { writeText(t, path, strings.Replace(quotaFile(9), "9/h", "many", 1)) },
		"empty":              func() { writeText(t, path, "") },
		"16 MiB":             func() { writeText(t, path, quotaFile(9)+"#"+strings.Repeat(" ", 16<<20)) },
		"open ":              func() { require.NoError(t, os.Remove(path)) },
		"not a regular file": func() { require.NoError(t, os.Remove(path)); require.NoError(t, os.Mkdir(path, 0o700)) },
	} {
		writeText(t, path, quotaFile(5))
		watching(t, path, func(t *testing.T, s *scene, reported func() []error) {
			spoil()
			time.Sleep(2 * settled)
			errs := reported()
			require.Len(t, errs, 1)
			require.ErrorContains(t, errs[0], want)
			require.ErrorContains(t, errs[0], path)
			s.left(5)
			require.NoError(t, os.RemoveAll(path))
			writeText(t, path, quotaFile(6))
			time.Sleep(settled)
			s.left(6)
		})
	}
}

func TestWatchNeedsAFileToBeginWith(t *testing.T) {
	s, dir := newScene(t, onePlan()), t.TempDir()
	require.ErrorIs(t, s.Watch(t.Context(), filepath.Join(dir, "none")), fs.ErrNotExist)
	require.ErrorContains(t, s.Watch(t.Context(), dir), "not a regular file")
}

// There is a tenant for each way to be listed in three files in turn, and to be changed after the first.
func TestWatchTreatsTenantsAsARestartDoes(t *testing.T) {
	const ways = 3 * 3 * 3 * 3
	file := func(version int) string {
		text := quotaFile(10+version) + "tenants:\n"
		for i := range ways {
			if entry := i / []int{3, 9, 27}[version] % 3; entry > 0 {
				text += fmt.Sprintf("  t%d: {billing_day: %d}\n", i, 10+entry)
			}
		}
		return text
	}
	change := func(s *scene) {
		for i := 0; i < ways; i += 3 {
			require.NoError(t, s.SetTenant(fmt.Sprint("t", i+1), engine.Tenant{BillingDay: 20}))
			require.NoError(t, s.DeleteTenant(fmt.Sprint("t", i+2)))
		}
	}
	parse := func(version int) *engine.Policy { return must(engine.ParsePolicy([]byte(file(version)))) }
	snapshot := saving(t)
	restarted := newScene(t, parse(0), snapshot)
	change(restarted)
	var want []tenants
	for version := range 3 {
		restarted = restarted.restart(parse(version), snapshot)
		want = append(want, maps.Collect(restarted.Tenants()))
	}
	require.NoError(t, restarted.Close())
	assert.Equal(t, 20, want[2]["t40"].BillingDay, "set, and its entry never changes")
	assert.NotContains(t, want[2], "t41", "deleted, and its entry never changes")
	assert.Equal(t, 12, want[2]["t67"].BillingDay, "set, and then its entry changes")

	path := filepath.Join(t.TempDir(), "policy.yaml")
	writeText(t, path, file(0))
	watching(t, path, func(t *testing.T, s *scene, _ func() []error) {
		change(s)
		for version := range 3 {
			writeText(t, path, file(version))
			time.Sleep(settled)
			s.left(int64(10 + version))
			assert.Equal(t, want[version], maps.Collect(s.Tenants()), version)
		}
	})
}

func TestWatchKeepsUpWithRenames(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells of renames")
	}
	path := filepath.Join(t.TempDir(), "policy.yaml")
	writeText(t, path, quotaFile(1))
	watching(t, path, func(t *testing.T, s *scene, _ func() []error) {
		for n := 2; n < 8; n++ {
			writeText(t, path+".new", quotaFile(n))
			require.NoError(t, os.Rename(path+".new", path))
			time.Sleep(500 * time.Millisecond)
			s.left(int64(n))
		}
	})
}

func TestWatchTriesARefusedFileAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "policy.yaml")
	writeText(t, path, quotaFile(5)+"  old: []\n")
	watching(t, path, func(t *testing.T, s *scene, reported func() []error) {
		require.NoError(t, s.SetTenant("stays", engine.Tenant{Plan: "old"}))
		writeText(t, path, quotaFile(6))
		time.Sleep(4 * settled)
		errs := reported()
		require.Len(t, errs, 1)
		require.ErrorIs(t, errs[0], engine.ErrNotApplied)
		s.left(5)
		require.NoError(t, s.DeleteTenant("stays"))
		time.Sleep(settled)
		s.left(6)
	})
}
