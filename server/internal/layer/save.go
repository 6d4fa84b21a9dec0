package layer

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	overlayAttrs = "user.overlay."
	opaqueAttr   = overlayAttrs + "opaque"
	none         = -1 // in place of a directory's descriptor
)

// saver merges a sandbox's changes with the layer below them, so that a snapshot is one
// layer however long its ancestry, and depends on no other snapshot.
type saver struct {
	target int
	// copied is where each file that has several names went first, by inode.
	copied map[uint64]string
}

func save(target, changes int, hasBelow bool, below int) error {
	unix.Umask(0)
	if !hasBelow {
		below = none
	}
	s := saver{target: target, copied: map[uint64]string{}}
	return s.fill(target, changes, below, ".", 0)
}

// fill gives the directory to the entries of changes, then those of below that they do
// not hide. Either may be none.
func (s *saver) fill(to, changes, below int, at string, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	hidden := map[string]bool{}
	if changes != none {
		err := eachEntry(changes, func(name string, stat *unix.Stat_t) error {
			hidden[name] = true
			if isDir(stat) {
				return s.saveDir(to, changes, below, name, stat, at, depth)
			}
			return located(at, name, s.copy(to, changes, name, stat, at))
		})
		if err != nil {
			return err
		}
	}
	if below == none {
		return nil
	}
	return eachEntry(below, func(name string, stat *unix.Stat_t) error {
		switch {
		case hidden[name]:
			return nil
		case isDir(stat):
			return s.saveDir(to, none, below, name, stat, at, depth)
		}
		err := unix.Linkat(below, name, to, name, 0)
		if errors.Is(err, unix.EMLINK) {
			err = s.copy(to, below, name, stat, at)
		}
		return located(at, name, err)
	})
}

func located(dir, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("save /%s: %w", path.Join(dir, name), err)
}

func (s *saver) saveDir(parent, changesParent, belowParent int, name string, stat *unix.Stat_t, at string, depth int) error {
	changes, below, to := none, none, none
	defer func() {
		for _, fd := range []int{changes, below, to} {
			if fd != none {
				unix.Close(fd)
			}
		}
	}()
	var err error
	if changesParent != none {
		if changes, err = openDir(changesParent, name); err != nil {
			return located(at, name, err)
		}
	}
	if belowParent != none && !isOpaque(changes) {
		below, err = openDir(belowParent, name)
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) {
			return located(at, name, err)
		}
	}
	if err = unix.Mkdirat(parent, name, 0o700); err == nil {
		to, err = openDir(parent, name)
	}
	if err == nil && (isOpaque(changes) || isOpaque(below)) {
		err = unix.Fsetxattr(to, opaqueAttr, []byte("y"), 0)
	}
	if err != nil {
		return located(at, name, err)
	}
	if err := s.fill(to, changes, below, path.Join(at, name), depth+1); err != nil {
		return err
	}
	top := changes
	if top == none {
		top = below
	}
	return located(at, name, errors.Join(copyAttrs(to, top), unix.Fchmod(to, stat.Mode&0o7777), copyTimes(parent, name, stat)))
}

func isOpaque(dir int) bool {
	value := make([]byte, 1)
	_, err := unix.Fgetxattr(dir, opaqueAttr, value)
	return err == nil && value[0] == 'y'
}

// copy copies anything but a directory.
func (s *saver) copy(to, from int, name string, stat *unix.Stat_t, at string) error {
	if stat.Nlink > 1 {
		if first, ok := s.copied[stat.Ino]; ok && unix.Linkat(s.target, first, to, name, 0) == nil {
			return nil
		}
		s.copied[stat.Ino] = path.Join(at, name)
	}
	var err error
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		err = copyFile(to, from, name, stat)
	case unix.S_IFLNK:
		link := make([]byte, unix.PathMax)
		var n int
		if n, err = unix.Readlinkat(from, name, link); err == nil {
			err = unix.Symlinkat(string(link[:n]), to, name)
		}
	case unix.S_IFIFO:
		err = unix.Mknodat(to, name, stat.Mode, 0)
	case unix.S_IFCHR: // a whiteout, the only device that a sandbox can make
		err = unix.Mknodat(to, name, unix.S_IFCHR, 0)
	default: // a socket means nothing without its process
		return nil
	}
	if err != nil {
		return err
	}
	return copyTimes(to, name, stat)
}

func copyFile(toDir, fromDir int, name string, stat *unix.Stat_t) error {
	from, err := unix.Openat(fromDir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(from)
	to, err := unix.Openat(toDir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(copyData(to, from, stat.Size), copyAttrs(to, from), unix.Fchmod(to, stat.Mode&0o7777), unix.Close(to))
}

// copyData leaves holes as holes. Where the file system can, the copy shares its blocks.
func copyData(to, from int, size int64) error {
	var offset int64
	for offset < size {
		start, err := unix.Seek(from, offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return unix.Ftruncate(to, size)
		}
		if err != nil {
			return err
		}
		if offset, err = unix.Seek(from, start, unix.SEEK_HOLE); err != nil {
			return err
		}
		for written := start; start < offset; {
			n, err := unix.CopyFileRange(from, &start, to, &written, int(min(offset-start, 1<<30)), 0)
			if err != nil || n == 0 {
				return err
			}
		}
	}
	return nil
}

// copyAttrs copies the workload's extended attributes, and none of overlayfs's own.
func copyAttrs(to, from int) error {
	size, err := unix.Flistxattr(from, nil)
	if err != nil || size == 0 {
		return nil //nolint:nilerr // The file system has none.
	}
	names, value := make([]byte, size), make([]byte, 64<<10)
	if size, err = unix.Flistxattr(from, names); err != nil {
		return err
	}
	for name := range strings.SplitSeq(string(names[:size]), "\x00") {
		if !strings.HasPrefix(name, "user.") || strings.HasPrefix(name, overlayAttrs) {
			continue
		}
		n, err := unix.Fgetxattr(from, name, value)
		if err == nil {
			err = unix.Fsetxattr(to, name, value[:n], 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func copyTimes(dir int, name string, stat *unix.Stat_t) error {
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}
