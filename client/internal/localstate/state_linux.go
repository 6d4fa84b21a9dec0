package localstate

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Supported returns a coded error where local sandboxes cannot run.
func Supported() error { return nil }

// Flush writes out the file system that a locked directory is on.
func Flush(held *os.File) error { return os.NewSyscallError("syncfs", unix.Syncfs(int(held.Fd()))) }

func makePrivate(dir string) error {
	var stat unix.Stat_t
	switch err := unix.Stat(dir, &stat); {
	case err != nil:
		return err
	case int(stat.Uid) != os.Geteuid():
		return errors.New("it belongs to another user")
	case stat.Mode&0o077 != 0:
		return os.Chmod(dir, 0o700)
	}
	return nil
}

func lock(dir string, exclusive bool) (*os.File, error) {
	fd, err := unix.Open(dir, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	how := unix.LOCK_SH
	if exclusive {
		how = unix.LOCK_EX
	}
	var stat unix.Stat_t
	if err = unix.Flock(fd, how|unix.LOCK_NB); err == nil {
		err = unix.Fstat(fd, &stat)
	}
	switch {
	case errors.Is(err, unix.EWOULDBLOCK):
		err = ErrBusy
	case err == nil && stat.Nlink == 0: // removed between the open and the lock
		err = fs.ErrNotExist
	case err == nil:
		return os.NewFile(uintptr(fd), dir), nil
	}
	unix.Close(fd)
	return nil, &fs.PathError{Op: "lock", Path: dir, Err: err}
}

// Release lets go of a lock at once. Close alone does not while a child that another
// goroutine has just forked still has a copy of the descriptor.
func Release(held *os.File) {
	_ = unix.Flock(int(held.Fd()), unix.LOCK_UN)
	held.Close()
}

func hasOtherNames(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && stat.Nlink > 1
}

// Inode returns a file's number, and how many names it has.
func Inode(info fs.FileInfo) (number, names uint64) {
	stat := info.Sys().(*syscall.Stat_t)
	return stat.Ino, uint64(stat.Nlink) //nolint:unconvert // It is narrower on some architectures.
}
