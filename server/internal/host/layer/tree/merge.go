package tree

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	overlayAttrs = "user.overlay."
	opaqueAttr   = overlayAttrs + "opaque"
)

// Mask makes a layer hide all of the image, which may be none.
func Mask(layer, image int) error {
	if image == None {
		return nil
	}
	return EachEntry(image, func(name string, _ *unix.Stat_t) error {
		dir, err := OpenDir(layer, name)
		switch {
		case errors.Is(err, unix.ENOENT):
			return unix.Mknodat(layer, name, unix.S_IFCHR, 0) // a whiteout
		case errors.Is(err, unix.ENOTDIR): // a file hides what is below it by itself
			return nil
		case err != nil:
			return err
		}
		defer unix.Close(dir)
		return unix.Fsetxattr(dir, opaqueAttr, []byte("y"), 0)
	})
}

// Merger merges a sandbox's changes with the layer below them, so that a snapshot is one
// layer however long its ancestry, and depends on no other snapshot.
type Merger struct {
	// KeepsOwners is for a sandbox with real accounts. In any other, all files have one owner.
	KeepsOwners bool
	// Adjust, if not nil, may change the owner and the mode that a file is saved with.
	Adjust func(path string, stat *unix.Stat_t)
	// Copiers, unless 0, is how many large files are copied at a time. That happens on other
	// threads, so it is not for a caller whose ids are only its own thread's.
	Copiers int

	copiers *copiers
	target  int
	// copied is where each file that has several names went first, by inode.
	copied map[uint64]string
}

// place is one directory in each of the trees. All but to may be none.
type place struct {
	to, changes, below, image int
	path                      string
	depth                     int
}

// Merge makes the empty directory to a layer that has, over image, the effect of changes lying over
// below. It copies changes, and shares the files of below. below and image may be [None].
func (m Merger) Merge(to, changes, below, image int) error {
	defer unix.Umask(unix.Umask(0))
	m.target, m.copied = to, map[uint64]string{}
	m.copiers = &copiers{slots: make(chan struct{}, m.Copiers)}
	err := m.fill(place{to: to, changes: changes, below: below, image: image, path: "."})
	return cmp.Or(m.copiers.wait(), err)
}

// fill saves the entries of changes, then those of below that they do not hide.
func (m *Merger) fill(at place) error {
	if at.depth > MaxDepth {
		return errTooDeep
	}
	hidden := map[string]bool{}
	for _, from := range []int{at.changes, at.below} {
		if from == None {
			continue
		}
		err := EachEntry(from, func(name string, stat *unix.Stat_t) error {
			if hidden[name] {
				return nil
			}
			hidden[name] = true
			if m.Adjust != nil {
				m.Adjust(path.Join(at.path, name), stat)
			}
			if IsDir(stat) {
				return m.saveDir(at, from, name, stat)
			}
			return at.failed(name, m.saveFile(at, from, name, stat))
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

func (m *Merger) saveFile(at place, from int, name string, stat *unix.Stat_t) error {
	// overlayfs lists a whiteout that is in no merged directory, so one that hides nothing must go.
	if isWhiteout(stat) && unix.Fstatat(at.image, name, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) != nil {
		return nil
	}
	if from == at.below {
		if err := unix.Linkat(from, name, at.to, name, 0); !errors.Is(err, unix.EMLINK) {
			return err
		}
	}
	return m.copy(at, from, name, stat)
}

// isWhiteout reports whether an entry marks a deleted file. A whiteout is the character
// device 0:0, and a sandbox can make no other.
func isWhiteout(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFCHR }

func (m *Merger) saveDir(parent place, from int, name string, stat *unix.Stat_t) error {
	at := place{None, None, None, None, path.Join(parent.path, name), parent.depth + 1}
	defer func() {
		for _, fd := range []int{at.to, at.changes, at.below, at.image} {
			if fd != None {
				unix.Close(fd)
			}
		}
	}()
	if err := at.open(parent, name); err != nil {
		return parent.failed(name, err)
	}
	if err := m.fill(at); err != nil {
		return err
	}
	source := at.below
	if from == parent.changes {
		source = at.changes
	}
	if err := m.copyMetadata(at.to, source, stat); err != nil {
		return parent.failed(name, err)
	}
	return parent.failed(name, copyTimes(parent.to, name, stat))
}

// open makes the directory name, and opens its namesakes down to the first opaque one.
func (at *place) open(parent place, name string) (err error) {
	if err = unix.Mkdirat(parent.to, name, 0o700); err == nil {
		at.to, err = OpenDir(parent.to, name)
	}
	if err != nil {
		return err
	}
	for _, layer := range []struct {
		parent int
		dir    *int
	}{{parent.changes, &at.changes}, {parent.below, &at.below}, {parent.image, &at.image}} {
		if layer.parent == None {
			continue
		}
		switch *layer.dir, err = OpenDir(layer.parent, name); {
		case errors.Is(err, unix.ENOTDIR), err == nil && isOpaque(*layer.dir):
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
func (m *Merger) copy(at place, from int, name string, stat *unix.Stat_t) error {
	to := at.to
	if stat.Nlink > 1 {
		if first, ok := m.copied[stat.Ino]; ok && unix.Linkat(m.target, first, to, name, 0) == nil {
			return nil
		}
		m.copied[stat.Ino] = path.Join(at.path, name)
	}
	var err error
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return m.copyFile(at, from, name, stat)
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
	if m.KeepsOwners {
		if err := unix.Fchownat(to, name, int(stat.Uid), int(stat.Gid), unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return err
		}
	}
	return copyTimes(to, name, stat)
}

// largeFile is the size from which a copy takes longer than handing it to another thread.
const largeFile = 64 << 10

func (m *Merger) copyFile(at place, fromDir int, name string, stat *unix.Stat_t) error {
	from, err := unix.Openat(fromDir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	to, err := unix.Openat(at.to, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		unix.Close(from)
		return err
	}
	fill := func() error {
		defer unix.Close(from)
		err := copyData(to, from, stat.Size)
		if err == nil {
			err = m.copyMetadata(to, from, stat)
		}
		if err == nil {
			err = unix.UtimesNanoAt(to, "", []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_EMPTY_PATH)
		}
		return errors.Join(err, unix.Close(to))
	}
	if m.Copiers == 0 || stat.Size < largeFile {
		return fill()
	}
	return m.copiers.start(func() error { return at.failed(name, fill()) })
}

// copyMetadata gives an open file or directory the owner, attributes and mode of another.
func (m *Merger) copyMetadata(to, from int, stat *unix.Stat_t) error {
	// The owner comes first, since changing it clears set-id bits and capabilities.
	if m.KeepsOwners {
		if err := unix.Fchown(to, int(stat.Uid), int(stat.Gid)); err != nil {
			return err
		}
	}
	if err := m.copyAttrs(to, from); err != nil {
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
		if err := copyRange(to, from, start, offset); err != nil {
			return err
		}
	}
	return nil
}

func copyRange(to, from int, start, end int64) error {
	for start < end {
		length, position := int(min(end-start, 1<<30)), start
		n, err := unix.CopyFileRange(from, &start, to, &position, length, 0)
		// It works only within one kind of file system, and a limited disk is a tmpfs.
		if errors.Is(err, unix.EXDEV) {
			if _, err := unix.Seek(to, start, unix.SEEK_SET); err != nil {
				return err
			}
			n, err = unix.Sendfile(to, from, &start, length)
		}
		if err != nil || n == 0 {
			return err
		}
	}
	return nil
}

// copyAttrs copies the workload's extended attributes, and none of overlayfs's own.
func (m *Merger) copyAttrs(to, from int) error {
	size, err := unix.Flistxattr(from, nil)
	if err != nil || size == 0 {
		return nil //nolint:nilerr // The file system has none.
	}
	names, value := make([]byte, size), make([]byte, 64<<10)
	if size, err = unix.Flistxattr(from, names); err != nil {
		return err
	}
	for name := range strings.SplitSeq(string(names[:size]), "\x00") {
		isUsers := strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, overlayAttrs)
		grantsRights := name == "security.capability" || strings.HasPrefix(name, "system.posix_acl_")
		if !isUsers && (!m.KeepsOwners || !grantsRights) {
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
