package snapshot

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// openText opens path, and returns what it holds.
func openText(t *testing.T, path string) (f *File, text string) {
	f, err := Open(path, func(from io.ReaderAt, size int64) error {
		data, err := io.ReadAll(io.NewSectionReader(from, 0, size))
		text = string(data)
		return err
	})
	assert.NoError(t, err)
	return f, text
}

// openMeanwhile starts to open path, and gives that time to get as far as it will.
func openMeanwhile(t *testing.T, path string) <-chan string {
	opened := make(chan string, 1)
	go func() {
		_, text := openText(t, path)
		opened <- text
	}()
	time.Sleep(50 * time.Millisecond)
	return opened
}

func writeText(text string) func(io.Writer) error {
	return func(to io.Writer) error {
		_, err := io.WriteString(to, text)
		return err
	}
}

func TestOpenWaitsForReplace(t *testing.T) {
	path := filepath.Join(t.TempDir(), "usage.snap")
	f, _ := openText(t, path)
	var opened <-chan string
	require.NoError(t, f.Replace(func(to io.Writer) error {
		opened = openMeanwhile(t, path)
		return writeText("the last save")(to)
	}))
	assert.Equal(t, "the last save", <-opened)
}

func TestOpenWaitsForTheSaveOfAnEarlierRelease(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("earlier releases take no lock on Windows")
	}
	path := filepath.Join(t.TempDir(), "usage.snap")
	temp := path + ".tmp-1"
	require.NoError(t, os.WriteFile(temp, []byte("the last save"), 0o600))
	unlock := lock(temp)
	opened := openMeanwhile(t, path)
	assert.NoError(t, os.Rename(temp, path))
	unlock()
	assert.Equal(t, "the last save", <-opened)
}

func TestAFailedReplaceKeepsTheFileAndFreesTheLock(t *testing.T) {
	path := filepath.Join(t.TempDir(), "usage.snap")
	f, _ := openText(t, path)
	require.NoError(t, f.Replace(writeText("the good save")))
	failure := errors.New("no room")
	require.ErrorIs(t, f.Replace(func(io.Writer) error { return failure }), failure)

	files, err := filepath.Glob(path + "*")
	require.NoError(t, err)
	assert.Equal(t, []string{path, path + ".lock"}, files)
	_, text := openText(t, path)
	assert.Equal(t, "the good save", text)
}

func TestSavesGoOnWithoutALock(t *testing.T) {
	path := filepath.Join(t.TempDir(), "usage.snap")
	require.NoError(t, os.Mkdir(path+".lock", 0o700))
	f, _ := openText(t, path)
	require.NoError(t, f.Replace(writeText("saved anyway")))
	_, text := openText(t, path)
	assert.Equal(t, "saved anyway", text)
}
