package files

import (
	"context"
	"io"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
)

// builder makes the entries of a tree, one at a time.
type builder struct {
	// Directories get their mode and time last, when nothing more is put into them.
	dirs []pendingDir
}

type pendingDir struct {
	path     string
	mode     uint32
	modified time.Time
}

// add makes entry, in place of anything but a directory. Content is a regular file's.
func (b *builder) add(ctx context.Context, entry Entry, content io.Reader, options WriteOptions) error {
	if entry.Mode.IsRegular() {
		options.Mode, options.Modified, options.force = new(entry.Permissions()), entry.Modified, true
		_, err := Write(ctx, entry.Path, content, options)
		return err
	}
	done, err := options.Attempt.Begin()
	if err != nil {
		return err
	}
	defer done()
	parent, name := split(entry.Path)
	dir, _, err := ensureDir(parent, options.Owner)
	if err != nil {
		return failure("write", entry.Path, err)
	}
	defer unix.Close(dir)
	var old unix.Stat_t
	exists := statAt(dir, name, &old) == nil
	wasDir := exists && kind(&old) == unix.S_IFDIR
	switch {
	case wasDir && !entry.Mode.IsDir():
		err = unix.EISDIR
	case exists && !wasDir && options.CreateOnly:
		err = contract.ErrFileExists.Errorf("%s exists already", entry.Path)
	case entry.Mode.IsDir():
		if exists && kind(&old) == unix.S_IFLNK {
			_ = unix.Unlinkat(dir, name, 0)
		}
		err = b.addDir(dir, name, entry, options)
	default:
		err = addNode(dir, name, entry, exists, options)
	}
	return failure("write", entry.Path, err)
}

func (b *builder) addDir(dir int, name string, entry Entry, options WriteOptions) error {
	fd, err := makeBelow(dir, []string{name}, options.Owner)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	// Another user's directory keeps its mode, and may still be written to.
	if unix.Chmod(byDescriptor(fd), entry.Permissions()|0o700) == nil {
		b.dirs = append(b.dirs, pendingDir{entry.Path, entry.Permissions(), entry.Modified})
	}
	return nil
}

// addNode makes a link or a FIFO.
func addNode(dir int, name string, entry Entry, replace bool, options WriteOptions) (err error) {
	made := name
	if replace {
		made = tempName(swapPrefix)
	}
	switch entry.Mode.Type() {
	case fs.ModeSymlink:
		err = unix.Symlinkat(entry.Link, dir, made)
	case fs.ModeNamedPipe:
		err = unix.Mkfifoat(dir, made, entry.Permissions())
	default:
		err = contract.ErrInvalidArgument.Errorf("%s would be a socket or a device, which cannot be copied", entry.Path).
			Suggest("Remove it from the tree.")
	}
	if err != nil {
		return err
	}
	if owner := options.Owner; owner.Foreign() {
		_ = unix.Fchownat(dir, made, owner.UID, owner.GID, unix.AT_SYMLINK_NOFOLLOW)
	}
	if replace {
		if err := unix.Renameat(dir, made, dir, name); err != nil {
			_ = unix.Unlinkat(dir, made, 0)
			return err
		}
	}
	setModified(dir, name, entry.Modified)
	return nil
}

func (b *builder) finish() error {
	for _, pending := range slices.Backward(b.dirs) {
		fd, err := open(pending.path, directory)
		if err != nil {
			return failure("chmod", pending.path, err)
		}
		setModified(fd, ".", pending.modified)
		err = unix.Chmod(byDescriptor(fd), pending.mode)
		unix.Close(fd)
		if err != nil {
			return failure("chmod", pending.path, err)
		}
	}
	return nil
}
