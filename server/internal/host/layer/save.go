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

// place is one directory in each of the trees. All but to may be none.
type place struct {
	to, changes, below, image int
	path                      string
	depth                     int
}

func save(root place) error {
	unix.Umask(0)
	s := saver{target: root.to, copied: map[uint64]string{}}
	return s.fill(root)
}

// fill saves the entries of changes, then those of below that they do not hide.
func (s *saver) fill(at place) error {
	if at.depth > maxDepth {
		return errTooDeep
	}
	hidden := map[string]bool{}
	for _, from := range []int{at.changes, at.below} {
		if from == none {
			continue
		}
		err := eachEntry(from, func(name string, stat *unix.Stat_t) error {
			if hidden[name] {
				return nil
			}
			hidden[name] = true
			if isDir(stat) {
				return s.saveDir(at, from, name, stat)
			}
			return at.failed(name, s.saveFile(at, from, name, stat))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (at place) failed(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("save /%s: %w", path.Join(at.path, name), err)
}

func (s *saver) saveFile(at place, from int, name string, stat *unix.Stat_t) error {
	// overlayfs lists a whiteout that is in no merged directory, so one that hides nothing must go.
	if isWhiteout(stat) && unix.Fstatat(at.image, name, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) != nil {
		return nil
	}
	if from == at.below {
		if err := unix.Linkat(from, name, at.to, name, 0); !errors.Is(err, unix.EMLINK) {
			return err
		}
	}
	return s.copy(at.to, from, name, stat, at.path)
}

// isWhiteout reports whether an entry marks a deleted file. A whiteout is the character
// device 0:0, and a sandbox can make no other.
func isWhiteout(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFCHR }

func (s *saver) saveDir(parent place, from int, name string, stat *unix.Stat_t) error {
	at := place{none, none, none, none, path.Join(parent.path, name), parent.depth + 1}
	defer func() {
		for _, fd := range []int{at.to, at.changes, at.below, at.image} {
			if fd != none {
				unix.Close(fd)
			}
		}
	}()
	if err := at.open(parent, name); err != nil {
		return parent.failed(name, err)
	}
	if err := s.fill(at); err != nil {
		return err
	}
	source := at.below
	if from == parent.changes {
		source = at.changes
	}
	if err := copyMetadata(at.to, source, stat); err != nil {
		return parent.failed(name, err)
	}
	return parent.failed(name, copyTimes(parent.to, name, stat))
}

// open makes the directory name, and opens its namesakes down to the first opaque one.
func (at *place) open(parent place, name string) (err error) {
	if err = unix.Mkdirat(parent.to, name, 0o700); err == nil {
		at.to, err = openDir(parent.to, name)
	}
	if err != nil {
		return err
	}
	for _, tree := range []struct {
		parent int
		dir    *int
	}{{parent.changes, &at.changes}, {parent.below, &at.below}, {parent.image, &at.image}} {
		if tree.parent == none {
			continue
		}
		switch *tree.dir, err = openDir(tree.parent, name); {
		case errors.Is(err, unix.ENOTDIR), err == nil && isOpaque(*tree.dir):
			return unix.Fsetxattr(at.to, opaqueAttr, []byte("y"), 0)
		case err != nil && !errors.Is(err, unix.ENOENT):
			return err
		}
	}
	return nil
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
	case unix.S_IFCHR:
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
	if err = copyData(to, from, stat.Size); err == nil {
		err = copyMetadata(to, from, stat)
	}
	return errors.Join(err, unix.Close(to))
}

// copyMetadata gives an open file or directory the attributes and the mode of another.
func copyMetadata(to, from int, stat *unix.Stat_t) error {
	if err := copyAttrs(to, from); err != nil {
		return err
	}
	return unix.Fchmod(to, stat.Mode&0o7777)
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
