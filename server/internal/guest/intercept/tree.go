package intercept

import (
	"errors"
	"io"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxDepth bounds the nesting of a tree that is moved, as it does that of a snapshot.
const maxDepth = 1000

// rename never replaces anything, and is not intercepted.
func rename(fromDir int, from string, toDir int, to string) error {
	fromText, err := unix.BytePtrFromString(from)
	if err != nil {
		return err
	}
	toText, err := unix.BytePtrFromString(to)
	if err != nil {
		return err
	}
	_, _, errno := unix.Syscall6(unix.SYS_RENAMEAT2, uintptr(fromDir), uintptr(unsafe.Pointer(fromText)),
		uintptr(toDir), uintptr(unsafe.Pointer(toText)), unix.RENAME_NOREPLACE, ownCall)
	if errno != 0 {
		return errno
	}
	return nil
}

// openDir follows no link, since other accounts may be changing the tree.
func openDir(parent int, name string) (*os.File, error) {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// copyUp brings every file of a tree into the upper layer, where it stays under its name. It
// fails for a tree that holds a mount, which cannot be moved.
func copyUp(parent int, name string, depth int) error {
	var stat unix.Statx_t
	if err := unix.Statx(parent, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS, &stat); err != nil {
		return err
	}
	if stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 || depth > maxDepth {
		return unix.EBUSY
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		// Any change makes overlayfs copy a file, so set its time to what it is.
		times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(nanoseconds(stat.Mtime))}
		return unix.UtimesNanoAt(parent, name, times, unix.AT_SYMLINK_NOFOLLOW)
	}
	dir, err := openDir(parent, name)
	if err != nil {
		return err
	}
	defer dir.Close()
	entries, err := dir.Readdirnames(0)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := copyUp(int(dir.Fd()), entry, depth+1); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return nil
}

// moveTree renames what it can. For a directory that it cannot, it makes or takes one at the
// target and moves the entries there. No file is copied or deleted, so none can be lost.
func moveTree(fromParent int, name string, toParent int, toName string, depth int) error {
	renameErr := rename(fromParent, name, toParent, toName)
	if renameErr == nil || depth > maxDepth {
		return renameErr
	}
	from, err := openDir(fromParent, name)
	if err != nil {
		return renameErr
	}
	defer from.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(from.Fd()), &stat); err != nil {
		return err
	}
	to, err := openTarget(toParent, toName, &stat)
	if err != nil {
		return err
	}
	defer to.Close()

	// A read-only directory must be opened up for its entries to move. Whichever of the two
	// is left in the end has the first one's owner, mode and times.
	defer describeAs(to, &stat)
	defer describeAs(from, &stat)
	for _, dir := range []*os.File{from, to} {
		if err := unix.Fchmod(int(dir.Fd()), stat.Mode&0o7777|0o700); err != nil {
			return err
		}
	}
	copyAttrs(int(to.Fd()), int(from.Fd()))
	entries, err := from.Readdirnames(0)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := moveTree(int(from.Fd()), entry, int(to.Fd()), entry, depth+1); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return unix.Unlinkat(fromParent, name, unix.AT_REMOVEDIR)
}

// openTarget makes or takes the directory that is to get the entries, and then the owner, of source.
//
// The server may be root, and an account that can rename in parent can put any of its directories
// under this name. So a directory is taken only if it is empty, or has that owner already.
func openTarget(parent int, name string, source *unix.Stat_t) (*os.File, error) {
	if err := unix.Mkdirat(parent, name, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, err
	}
	dir, err := openDir(parent, name)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(dir.Fd()), &stat); err != nil {
		dir.Close()
		return nil, err
	}
	if stat.Uid == source.Uid && stat.Gid == source.Gid {
		return dir, nil
	}
	if _, err := dir.Readdirnames(1); !errors.Is(err, io.EOF) {
		dir.Close()
		return nil, unix.ENOTEMPTY
	}
	return dir, nil
}

// describeAs gives a directory the owner, mode and times in stat, as far as it can.
func describeAs(dir *os.File, stat *unix.Stat_t) {
	fd := int(dir.Fd())
	_ = unix.Fchown(fd, int(stat.Uid), int(stat.Gid))
	_ = unix.UtimesNanoAt(fd, ".", []unix.Timespec{stat.Atim, stat.Mtim}, 0)
	_ = unix.Fchmod(fd, stat.Mode&0o7777)
}

// copyAttrs copies a directory's extended attributes, access lists among them, as far as it can.
func copyAttrs(to, from int) {
	size, err := unix.Flistxattr(from, nil)
	if err != nil || size == 0 {
		return
	}
	names, value := make([]byte, size), make([]byte, 64<<10)
	if size, err = unix.Flistxattr(from, names); err != nil {
		return
	}
	for name := range strings.SplitSeq(strings.TrimSuffix(string(names[:size]), "\x00"), "\x00") {
		if length, err := unix.Fgetxattr(from, name, value); err == nil {
			_ = unix.Fsetxattr(to, name, value[:length], 0)
		}
	}
}
