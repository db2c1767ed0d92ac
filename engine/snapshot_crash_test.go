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
	"testing/synctest"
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

// snapSaveUntilKilled charges every tenant once a round, and meanwhile syncs and saves. It
// tells each round before it starts, and after a Sync or a save, the rounds that preceded it.
func snapSaveUntilKilled(t *testing.T, path string) {
	e := snapOpen(t, snapRoomy(), path, 0, journalEvery(time.Millisecond))
	var finished atomic.Int64
	go func() {
		for {
			fmt.Println("round", finished.Load()+1)
			for i := range snapTenants {
				_, _ = e.Take(t.Context(), Request{Tenant: strconv.Itoa(i)})
			}
			finished.Add(1)
			time.Sleep(100 * time.Microsecond) // the others need a processor too
		}
	}()
	go func() {
		for {
			before := finished.Load()
			assert.NoError(t, e.Sync(t.Context()))
			fmt.Println("synced", before)
		}
	}()
	for {
		before := finished.Load()
		require.NoError(t, e.saver.save(false))
		fmt.Println("saved", before)
		time.Sleep(time.Millisecond)
	}
}

func TestSnapshotSurvivesKills(t *testing.T) {
	if path := os.Getenv(snapChildPath); path != "" {
		snapSaveUntilKilled(t, path)
	}
	path, random := snapPath(t), rand.New(rand.NewPCG(1, 2))
	var used [snapTenants]int64
	midSave, withJournal := 0, 0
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
		// Most of the children have something saved to lose.
		for told[[]string{"saved", "synced", "round"}[kill%3]] == 0 {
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
		if _, err := os.Stat(path + ".journal"); err == nil {
			withJournal++
		}
		e := snapOpen(t, snapRoomy(), path, 0, WithErrorHandler(func(err error) { assert.NoError(t, err) }))
		require.Equal(t, 1, snapFiles(t, path))
		for i, before := range used {
			used[i] = snapQuota - snapUsage(t, e, strconv.Itoa(i)).Remaining
			require.GreaterOrEqual(t, used[i]-before, max(told["saved"], told["synced"]))
			require.LessOrEqual(t, used[i]-before, told["round"])
		}
		e.Crash()
	}
	t.Logf("%d of 100 kills left a temporary file, and %d a journal", midSave, withJournal)
	assert.GreaterOrEqual(t, withJournal, 5)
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

func TestJournalOnAFullDisk(t *testing.T) {
	if os.Getenv(snapChildPath) == "" {
		out, err := snapChild(t, "-").CombinedOutput()
		require.NoError(t, err, "%s", out)
		return
	}
	synctest.Test(t, func(t *testing.T) {
		path, failures := snapPath(t), make(chan error, 100)
		e := snapOpen(t, snapRoomy(), path, 0, journalEvery(100*time.Millisecond), WithErrorHandler(func(err error) { failures <- err }))
		var old syscall.Rlimit
		require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &old))
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1000, Max: old.Max}))
		for i := range 300 {
			snapTake(t, e, Request{Tenant: strconv.Itoa(i)})
			time.Sleep(10 * time.Millisecond)
		}
		err := e.Sync(t.Context())
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &old))
		require.ErrorIs(t, err, syscall.EFBIG)
		require.Len(t, failures, 1)
		require.ErrorIs(t, <-failures, syscall.EFBIG)

		time.Sleep(2 * time.Second) // with no call to prompt it
		e = snapOpen(t, snapRoomy(), path, 0)
		for i := range 300 {
			require.EqualValues(t, 1, snapUsage(t, e, strconv.Itoa(i)).Used)
		}
	})
}
