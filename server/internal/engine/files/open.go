// Package files reads, writes, lists and watches files for every face.
//
// Every path is absolute and has had its symbolic links resolved by the caller, who
// checked it in that form. Nothing here follows a link, so one that is swapped in
// after the check makes the call fail and leads nowhere else.
package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
)

const directory = unix.O_PATH | unix.O_DIRECTORY

// noOpenat2 is set on kernels before 5.6, and under filters that refuse the call.
var noOpenat2 atomic.Bool

// open gives ELOOP if any component of path is a symbolic link.
func open(path string, flags int) (fd int, err error) {
	if !noOpenat2.Load() {
		how := unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS}
		fd, err = retry(func() (int, error) { return unix.Openat2(unix.AT_FDCWD, path, &how) })
		if !is(err, unix.ENOSYS, unix.EPERM) {
			return fd, err
		}
		noOpenat2.Store(is(err, unix.ENOSYS))
	}
	return openStepwise(path, flags)
}

func openStepwise(path string, flags int) (int, error) {
	parent, name := split(path)
	if path == "/" {
		return openAt(unix.AT_FDCWD, "/", flags, 0)
	}
	dir, err := openStepwise(parent, directory)
	if err != nil {
		return -1, err
	}
	defer unix.Close(dir)
	var stat unix.Stat_t
	if statAt(dir, name, &stat) == nil && kind(&stat) == unix.S_IFLNK {
		return -1, unix.ELOOP
	}
	return openAt(dir, name, flags, 0)
}

func openAt(dir int, name string, flags int, mode uint32) (int, error) {
	return retry(func() (int, error) { return unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, mode) })
}

func statAt(dir int, name string, stat *unix.Stat_t) error {
	return unix.Fstatat(dir, name, stat, unix.AT_SYMLINK_NOFOLLOW)
}

func kind(stat *unix.Stat_t) uint32 { return stat.Mode & unix.S_IFMT }

func retry(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}

func is(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

// split returns the directory that holds path, and its name there.
func split(path string) (parent, name string) {
	if path == "/" {
		return "/", "."
	}
	return filepath.Dir(path), filepath.Base(path)
}

// byDescriptor is a path for calls that take no descriptor.
func byDescriptor(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// failure names the operation and the path of an error from a system call.
func failure(op, path string, err error) error {
	if _, coded := errors.AsType[*contract.Error](err); coded || err == nil {
		return err
	}
	errno, ok := errors.AsType[unix.Errno](err)
	switch {
	case !ok:
		return err
	case errno == unix.ELOOP:
		return contract.ErrSymlinkDenied.Errorf("%s %s: the path crosses a symbolic link", op, path)
	case errno == unix.ENAMETOOLONG:
		return contract.ErrInvalidPath.Errorf("%s %s: %w", op, path, errno).
			Suggest("Keep each name within 255 bytes, and the path within 4095.")
	}
	return contract.AsError(&fs.PathError{Op: op, Path: path, Err: errno})
}

// Open opens a regular file for reading.
func Open(path string) (*os.File, Entry, error) {
	// Without O_NONBLOCK, opening a FIFO would wait for a writer.
	fd, err := open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return nil, Entry{}, failure("open", path, err)
	}
	var stat unix.Stat_t
	switch err = unix.Fstat(fd, &stat); {
	case err != nil:
	case kind(&stat) == unix.S_IFDIR:
		err = unix.EISDIR
	case kind(&stat) != unix.S_IFREG:
		err = contract.ErrInvalidArgument.Errorf("open %s: not a regular file", path).Suggest("Read it with a command.")
	default:
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0)
		return os.NewFile(uintptr(fd), path), entryOf(path, &stat), nil
	}
	unix.Close(fd)
	return nil, Entry{}, failure("open", path, err)
}

// tempPrefix begins the names under which things wait to be put in place.
// Listings and watches leave them out.
const (
	tempPrefix = ".abx-tmp-"
	swapPrefix = tempPrefix + "swap-" // for what is about to replace a file
)

func isTemp(name string) bool { return strings.HasPrefix(name, tempPrefix) }
