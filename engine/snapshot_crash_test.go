//go:build linux || darwin

package engine

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine/internal/snapshot"
)

const (
	snapChildPath = "WEIR_TEST_SNAPSHOT"
	snapQuota     = 1_000_000_000
	snapTenants   = 200
)

func snapRoomy() *Policy { return snapPolicy(fmt.Sprintf("calendar %d/month", snapQuota)) }

// snapChild returns a command that runs t again, with path in its environment.
func snapChild(t *testing.T, path string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), snapChildPath+"="+path, "GORACE=atexit_sleep_ms=0")
	return cmd
}

// snapSaveUntilKilled charges every tenant once a round, and saves meanwhile. It
// tells each round before it starts, and after a save, the rounds that preceded it.
func snapSaveUntilKilled(t *testing.T, path string) {
	e := snapOpen(t, snapRoomy(), path, 0)
	var finished atomic.Int64
	go func() {
		for {
			fmt.Println("round", finished.Load()+1)
			for i := range snapTenants {
				_, _ = e.Take(t.Context(), Request{Tenant: strconv.Itoa(i)})
			}
			finished.Add(1)
		}
	}()
	for {
		before := finished.Load()
		require.NoError(t, e.saver.save(false))
		fmt.Println("saved", before)
	}
}

func TestSnapshotSurvivesKills(t *testing.T) {
	if path := os.Getenv(snapChildPath); path != "" {
		snapSaveUntilKilled(t, path)
	}
	path, random := snapPath(t), rand.New(rand.NewPCG(1, 2))
	var used [snapTenants]int64
	midSave := 0
	for kill := range 100 {
		cmd := snapChild(t, path)
		cmd.Stderr = os.Stderr
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		told, lines := map[string]int64{}, bufio.NewScanner(out)
		hear := func() bool {
			if !lines.Scan() {
				return false
			}
			what, n := "", int64(0)
			_, err := fmt.Sscan(lines.Text(), &what, &n)
			require.NoError(t, err, lines.Text())
			told[what] = n
			return true
		}
		// Half of the children have something saved to lose.
		for told[[]string{"saved", "round"}[kill%2]] == 0 {
			require.True(t, hear(), "the child ended by itself")
		}
		time.Sleep(time.Duration(random.Int64N(int64(10 * time.Millisecond))))
		require.NoError(t, cmd.Process.Kill())
		for hear() {
		}
		require.ErrorContains(t, cmd.Wait(), "killed")

		if snapFiles(t, path) > 1 {
			midSave++
		}
		e := snapOpen(t, snapRoomy(), path, 0)
		require.Equal(t, 1, snapFiles(t, path))
		for i, before := range used {
			used[i] = snapQuota - snapUsage(t, e, strconv.Itoa(i)).Remaining
			require.GreaterOrEqual(t, used[i]-before, told["saved"])
			require.LessOrEqual(t, used[i]-before, told["round"])
		}
	}
	t.Logf("%d of 100 kills left a temporary file", midSave)
	assert.GreaterOrEqual(t, midSave, 5)
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
}

// snapFailSave runs in a child, where spoil may change the process. The save after
// spoil must fail with want and keep the last good file, and one after mend succeed.
func snapFailSave(t *testing.T, want error, spoil func(path string) (mend func())) {
	if os.Getenv(snapChildPath) == "" {
		out, err := snapChild(t, "-").CombinedOutput()
		require.NoError(t, err, "%s", out)
		return
	}
	path := snapPath(t)
	e := snapOpen(t, snapRoomy(), path, 0)
	snapTake(t, e, Request{})
	require.NoError(t, e.saver.save(false))
	good := snapBytes(t, path)
	for i := range 10_000 {
		snapTake(t, e, Request{Tenant: strconv.Itoa(i)})
	}
	mend := spoil(path)
	err := e.Close()
	mend()
	require.ErrorIs(t, err, want)
	require.ErrorContains(t, err, "saving the snapshot")
	require.Equal(t, good, snapBytes(t, path))
	require.Equal(t, 1, snapFiles(t, path))

	require.NoError(t, e.Close(), "a failed Close can be tried again")
	require.EqualValues(t, snapQuota-1, snapUsage(t, snapOpen(t, snapRoomy(), path, 0), "9999").Remaining)
}

func TestSnapshotFileCannotGrow(t *testing.T) {
	snapFailSave(t, syscall.EFBIG, func(string) func() {
		var old syscall.Rlimit
		require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &old))
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 100_000, Max: old.Max}))
		return func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &old)) }
	})
}

func TestSnapshotUnwritableFolder(t *testing.T) {
	snapFailSave(t, os.ErrPermission, func(path string) func() {
		dir, user := filepath.Dir(path), os.Geteuid()
		require.NoError(t, os.Chmod(filepath.Dir(dir), 0o755))
		require.NoError(t, os.Chmod(dir, 0o555))
		if user == 0 { // root may write anywhere
			require.NoError(t, syscall.Seteuid(65534))
		}
		_, err := New(snapRoomy(), WithSnapshot(path+"2", 0))
		require.ErrorIs(t, err, os.ErrPermission)
		return func() {
			require.NoError(t, syscall.Seteuid(user))
			require.NoError(t, os.Chmod(dir, 0o700))
		}
	})
}

// snapDisk has room for this many bytes.
type snapDisk int

func (d *snapDisk) Write(b []byte) (int, error) {
	if *d -= snapDisk(len(b)); *d < 0 {
		return 0, syscall.ENOSPC
	}
	return len(b), nil
}

func TestSnapshotFullDisk(t *testing.T) {
	e := snapOpen(t, snapRoomy(), snapPath(t), 0)
	for i := range 10_000 {
		require.NoError(t, e.SetTenant(strconv.Itoa(i), Tenant{}))
		snapTake(t, e, Request{Tenant: strconv.Itoa(i)})
	}
	// The disk fills among the tenants, among the keys and at the end.
	for _, room := range []snapDisk{0, 70_000, 150_000} {
		require.ErrorIs(t, snapshot.Save(&room, e.records), syscall.ENOSPC)
	}
	require.NoError(t, snapshot.Save(io.Discard, e.records))
}

func TestSnapshotNewWaitsForASave(t *testing.T) {
	path := snapPath(t)
	old := snapOpen(t, snapRoomy(), path, 0)
	snapTake(t, old, Request{Cost: 7})
	opened := make(chan *Engine)
	require.NoError(t, old.saver.file.Replace(func(to io.Writer) error {
		go func() {
			e, err := New(snapRoomy(), WithSnapshot(path, 0), WithClock(snapClock(0)))
			assert.NoError(t, err)
			opened <- e
		}()
		time.Sleep(50 * time.Millisecond) // for New to get as far as it will
		return snapshot.Save(to, old.records)
	}))
	e := <-opened
	assert.EqualValues(t, snapQuota-7, snapUsage(t, e, "").Remaining)
	require.NoError(t, e.Close())
}
