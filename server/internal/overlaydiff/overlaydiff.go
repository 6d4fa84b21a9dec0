// Package overlaydiff finds what has changed in an overlay file system, from its layers. The work
// follows the size of the upper layer, and not that of the image.
//
// The layers' content is a workload's, which may be running. So nothing here follows a link or
// waits on a pipe, and an entry that vanishes meanwhile counts as absent.
package overlaydiff

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	maxDepth = 1000
	none     = -1 // in place of a directory's descriptor
)

var errTooDeep = fmt.Errorf("directories are nested more than %d deep", maxDepth)

// Layers are open directories, in overlayfs's format.
type Layers struct {
	Upper int
	// Lower has the top one first.
	Lower []int
	// Whole says that Upper began as a copy of Lower, and is no overlay over it.
	Whole bool
}

func isGone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// openDir returns none for what is no directory.
func openDir(parent int, name string) (int, error) {
	if parent == none {
		return none, nil
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if isGone(err) {
		return none, nil
	}
	return fd, err
}

func closeDirs(dirs ...int) {
	for _, fd := range dirs {
		if fd != none {
			unix.Close(fd)
		}
	}
}

func listDir(dir int) ([]string, error) {
	fd, err := openDir(dir, ".")
	if err != nil || fd == none {
		return nil, err
	}
	listing := os.NewFile(uintptr(fd), ".")
	defer listing.Close()
	names, err := listing.Readdirnames(0)
	if isGone(err) {
		return nil, nil
	}
	return names, err
}

// isOpaque reports whether a directory hides those below it. The mark's name depends on how the overlay is mounted.
func isOpaque(dir int) bool {
	for _, name := range []string{"user.overlay.opaque", "trusted.overlay.opaque"} {
		value := make([]byte, 1)
		if _, err := unix.Fgetxattr(dir, name, value); err == nil && value[0] == 'y' {
			return true
		}
	}
	return false
}

// isRenamed reports whether a directory takes its lower entries from another path. Only an overlay
// that real root has mounted can have one.
func isRenamed(dir int) bool {
	_, err := unix.Fgetxattr(dir, "trusted.overlay.redirect", nil)
	return err == nil
}

// file is an entry of one layer, or of a [Baseline].
type file struct {
	Name []byte
	Mode uint32
	Size int64
	// Whiteout marks a removed entry.
	Whiteout bool `json:",omitempty"`
	// Stamp changes whenever the file does, to the precision of the kernel's clock.
	Stamp [2]int64

	// The rest is set only in a baseline. Content is nil for a file that is too large to keep.
	Content []byte
	Opaque  bool    `json:",omitempty"`
	Entries []*file `json:",omitempty"` // sorted by name

	// dir holds the file, if that is on disk.
	dir      int
	onDisk   bool
	modified int64
}

// lookUp returns nil if there is no such entry.
func lookUp(dir int, name string) (*file, error) {
	if dir == none {
		return nil, nil
	}
	var stat unix.Stat_t
	if err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW); isGone(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &file{
		Name: []byte(name), Mode: stat.Mode, Size: stat.Size, Whiteout: stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == 0,
		Stamp: [2]int64{int64(stat.Ino), stat.Ctim.Nano()}, dir: dir, onDisk: true, modified: stat.Mtim.Nano(),
	}, nil
}

func (f *file) kind() uint32     { return f.Mode & unix.S_IFMT }
func (f *file) isDir() bool      { return f != nil && f.kind() == unix.S_IFDIR }
func (f *file) hasContent() bool { return f.kind() == unix.S_IFREG || f.kind() == unix.S_IFLNK }

// read returns a file's content or a link's target, or nil if that is unknown or longer than limit.
func (f *file) read(limit int64) ([]byte, error) {
	if f.Size > limit {
		return nil, nil
	}
	content, err := f.open()
	if content == nil {
		return nil, err
	}
	defer content.Close()
	data, err := io.ReadAll(io.LimitReader(content, limit+1))
	if err != nil || int64(len(data)) > limit {
		return nil, err
	}
	return data, nil
}
