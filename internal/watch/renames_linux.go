package watch

import (
	"bytes"
	"encoding/binary"
	"path/filepath"
	"syscall"
)

// renames asks inotify which files came by a rename. A file's times and inode cannot say: one
// that was just created and half written has the same as one that was just written and renamed.
// If inotify fails, no rename is known, and every file waits until it has stayed the same.
type renames struct {
	fd   int
	dirs map[int]string // by watch descriptor
}

func newRenames() *renames {
	fd, _ := syscall.InotifyInit1(syscall.IN_NONBLOCK | syscall.IN_CLOEXEC) // -1 fails every later call
	return &renames{fd: fd}
}

func (r *renames) close() { _ = syscall.Close(r.fd) }

// update sets whole for each file that was touched since the last call: to true if the last
// thing that happened to it was a rename into place. It then watches the folders of files.
func (r *renames) update(files []version, whole map[string]bool) {
	r.readEvents(whole)
	dirs := map[int]string{}
	for _, f := range files {
		dir := filepath.Dir(f.target)
		if wd, err := syscall.InotifyAddWatch(r.fd, dir, syscall.IN_MOVED_TO|syscall.IN_CREATE|syscall.IN_MODIFY); err == nil {
			dirs[wd] = dir
		}
	}
	for wd := range r.dirs {
		if dirs[wd] == "" {
			_, _ = syscall.InotifyRmWatch(r.fd, uint32(wd))
		}
	}
	r.dirs = dirs
}

func (r *renames) readEvents(whole map[string]bool) {
	var buffer [4096]byte
	for {
		n, err := syscall.Read(r.fd, buffer[:])
		if err != nil {
			return
		}
		for events := bytes.NewBuffer(buffer[:n]); events.Len() > 0; {
			var event struct {
				Watch                 int32
				Mask, Cookie, NameLen uint32
			}
			_ = binary.Read(events, binary.NativeEndian, &event) // the kernel gives whole events
			name := bytes.TrimRight(events.Next(int(event.NameLen)), "\x00")
			path := filepath.Join(r.dirs[int(event.Watch)], string(name))
			switch {
			case event.Mask&syscall.IN_Q_OVERFLOW != 0:
				clear(whole) // a write may be among the lost events
			case event.Mask&syscall.IN_MOVED_TO != 0:
				whole[path] = true
			default:
				delete(whole, path)
			}
		}
	}
}
