package wholefile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// descriptorsDir is where a file without a name has a path, which linking it takes.
const descriptorsDir = "/proc/self/fd/"

var hasDescriptorsDir = sync.OnceValue(func() bool { return unix.Access(descriptorsDir, unix.X_OK) == nil })

func writeUnnamed(dir *os.Root, name string, content io.Reader, mode fs.FileMode) error {
	if !hasDescriptorsDir() {
		return errNeedsName
	}
	parent, err := dir.Open(".")
	if err != nil {
		return err
	}
	defer parent.Close()
	fd, err := unix.Openat(int(parent.Fd()), ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return errNeedsName // If the cause is another, making a named file reports it.
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	if err := fill(file, content, mode); err != nil {
		return err
	}

	link := func(as string) error {
		if err := unix.Linkat(unix.AT_FDCWD, descriptorsDir+strconv.Itoa(fd), int(parent.Fd()), as, unix.AT_SYMLINK_FOLLOW); err != nil {
			return &fs.PathError{Op: "create", Path: as, Err: err}
		}
		return nil
	}
	if err := link(name); !errors.Is(err, fs.ErrExist) {
		return err
	}
	// A link cannot replace a file, so for an instant the draft needs a name.
	_ = tryLock(file) // Nothing else can hold it, and without locks nothing removes a draft.
	draft, err := claimDraft(dir, name, link)
	if err != nil {
		return err
	}
	return putInPlace(dir, draft, name)
}
