package snapshot

import (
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
		f, text := openText(t, path)
		f.Close()
		opened <- text
	}()
	time.Sleep(50 * time.Millisecond)
	return opened
}

// replaceText saves a text as a Keeper saves a snapshot.
func replaceText(t *testing.T, f *File, text string) {
	d, err := f.draft()
	require.NoError(t, err)
	_, err = d.WriteString(text)
	require.NoError(t, err)
	sum, err := d.end()
	require.NoError(t, err)
	require.NoError(t, f.replace(d, sum))
}

func TestOpenWaitsForClose(t *testing.T) {
	path := filepath.Join(t.TempDir(), "usage.snap")
	f, _ := openText(t, path)
	opened := openMeanwhile(t, path)
	replaceText(t, f, "the last save")
	f.Close()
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

func TestADiscardedDraftKeepsTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "usage.snap")
	f, _ := openText(t, path)
	replaceText(t, f, "the good save")
	d, err := f.draft()
	require.NoError(t, err)
	d.discard()
	f.Close()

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
	replaceText(t, f, "saved anyway")
	_, text := openText(t, path)
	assert.Equal(t, "saved anyway", text)
}
