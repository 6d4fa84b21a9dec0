package layer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/host/idmap"
)

const (
	overlayAttrs = "user.overlay."
	opaqueAttr   = overlayAttrs + "opaque"
	none         = -1 // in place of a directory's descriptor
)

// Save makes the directory target a layer that has, over image, the effect of changes
// lying over below. below and image may be "". It copies changes, and shares the files of below.
func Save(ctx context.Context, ids idmap.Map, target, changes, below, image string) error {
	if err := makeTarget(ids, target); err != nil {
		return err
	}
	j := saveJob
	if ids.HasAccounts() {
		j = saveWithOwnersJob
	}
	_, err := j.run(ctx, ids, target, changes, below, image)
	return err
}

// SaveWhole is [Save] for a sandbox whose root is a whole tree, and not changes over an image.
func SaveWhole(ctx context.Context, ids idmap.Map, target, root, image string) error {
	if err := Save(ctx, ids, target, root, "", ""); err != nil {
		return err
	}
	_, err := maskJob.run(ctx, ids, target, image)
	return err
}

// Copy copies all that is in the directory from into the directory to, in this process.
func Copy(to, from int, keepOwners bool) error {
	s := saver{keepsOwners: keepOwners}
	return s.save(place{to: to, changes: from, below: none, image: none})
}

func makeTarget(ids idmap.Map, target string) error {
	if err := os.Mkdir(target, 0o755); err != nil {
		return err
	}
	return os.Chown(target, ids.Users.Host, ids.Groups.Host)
}

var (
	saveJob           = job{name: "__abx-save", work: saver{}.work}
	saveWithOwnersJob = job{name: "__abx-save-owners", work: saver{keepsOwners: true}.work}
	maskJob           = job{name: "__abx-mask", work: func(files []int) (int64, error) { return 0, mask(files[0], files[1]) }}
)

func (s saver) work(files []int) (int64, error) {
	return 0, s.save(place{to: files[0], changes: files[1], below: files[2], image: files[3]})
}

// mask makes a layer hide all of the image, which may be none.
func mask(layer, image int) error {
	if image == none {
		return nil
	}
	return eachEntry(image, func(name string, _ *unix.Stat_t) error {
		dir, err := openDir(layer, name)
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

// saver merges a sandbox's changes with the layer below them, so that a snapshot is one
// layer however long its ancestry, and depends on no other snapshot.
type saver struct {
	// keepsOwners is for a sandbox with real accounts. In any other, all files have one owner.
	keepsOwners bool
	// adjust, if not nil, may change the owner and the mode that a file is saved with.
	adjust func(path string, stat *unix.Stat_t)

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

func (s *saver) save(root place) error {
	defer unix.Umask(unix.Umask(0))
	s.target, s.copied, root.path = root.to, map[uint64]string{}, "."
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
			if s.adjust != nil {
				s.adjust(path.Join(at.path, name), stat)
			}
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
	if err := s.copyMetadata(at.to, source, stat); err != nil {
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
		err = s.copyFile(to, from, name, stat)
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
	if s.keepsOwners && stat.Mode&unix.S_IFMT != unix.S_IFREG {
		if err := unix.Fchownat(to, name, int(stat.Uid), int(stat.Gid), unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return err
		}
	}
	return copyTimes(to, name, stat)
}

func (s *saver) copyFile(toDir, fromDir int, name string, stat *unix.Stat_t) error {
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
		err = s.copyMetadata(to, from, stat)
	}
	return errors.Join(err, unix.Close(to))
}

// copyMetadata gives an open file or directory the owner, attributes and mode of another.
func (s *saver) copyMetadata(to, from int, stat *unix.Stat_t) error {
	// The owner comes first, since changing it clears set-id bits and capabilities.
	if s.keepsOwners {
		if err := unix.Fchown(to, int(stat.Uid), int(stat.Gid)); err != nil {
			return err
		}
	}
	if err := s.copyAttrs(to, from); err != nil {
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
func (s *saver) copyAttrs(to, from int) error {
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
		if !isUsers && (!s.keepsOwners || !grantsRights) {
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
