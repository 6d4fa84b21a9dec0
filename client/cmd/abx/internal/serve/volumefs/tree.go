package volumefs

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/internal/wholefile"
	"github.com/agent-sandbox-go/abx/contract"
)

// Stat describes a path. It does not follow a link at its end.
func (t *Tree) Stat(given string) (_ Entry, err error) {
	defer explain(&err, given)
	name, err := inside(given)
	if err != nil {
		return Entry{}, err
	}
	return describe(t.root, name, path.Join("/", name))
}

// Change sets the attributes of a file or a directory.
func (t *Tree) Change(given string, attributes Attributes) (err error) {
	defer explain(&err, given)
	name, err := inside(given)
	if err := errors.Join(err, attributes.check()); err != nil {
		return err
	}
	return apply(t.root, name, attributes)
}

// Remove removes a path with all that is under it.
func (t *Tree) Remove(given string) (err error) {
	defer explain(&err, given)
	name, err := inside(given)
	if err != nil {
		return err
	}
	if name == "." {
		return contract.ErrInvalidArgument.Errorf("the top of a volume cannot be removed").Suggest("Delete the volume.")
	}
	if _, err := t.root.Lstat(name); err != nil {
		return err
	}
	return t.root.RemoveAll(name)
}

// Read opens a regular file.
func (t *Tree) Read(given string) (_ *os.File, err error) {
	defer explain(&err, given)
	name, err := inside(given)
	if err != nil {
		return nil, err
	}
	file, err := t.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, contract.ErrInvalidArgument.Errorf("the path %q is not a regular file", given)
	}
	return file, nil
}

// Write makes a file, whole or not at all, in a directory that exists.
func (t *Tree) Write(ctx context.Context, given string, content io.Reader, attributes Attributes, replace bool) (err error) {
	defer explain(&err, given)
	name, err := inside(given)
	if err := errors.Join(err, attributes.check()); err != nil {
		return err
	}
	dir, err := openDir(t.root, path.Dir(name))
	if err != nil {
		return err
	}
	defer dir.Close()
	name = path.Base(name)
	if old, err := dir.Lstat(name); err == nil && old.IsDir() {
		return syscall.EISDIR
	} else if err == nil && !replace {
		return fs.ErrExist
	}
	// It gets its name only once it has its owner.
	draft := ".abx-" + rand.Text()
	if err := wholefile.WriteIn(dir, draft, cancellable{ctx, content}, 0o644); err != nil {
		return err
	}
	defer dir.Remove(draft) //nolint:errcheck // It is gone if it was renamed.
	if err := adopt(dir, draft, attributes); err != nil {
		return err
	}
	if replace {
		return dir.Rename(draft, name)
	}
	return dir.Link(draft, name)
}

type cancellable struct {
	ctx context.Context
	io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.Reader.Read(p)
}

// MakeDir makes a directory. With parents it makes those too, and accepts one that exists.
func (t *Tree) MakeDir(given string, attributes Attributes, parents bool) (err error) {
	defer explain(&err, given)
	name, err := inside(given)
	if err := errors.Join(err, attributes.check()); err != nil {
		return err
	}
	return t.makeDir(name, attributes, parents)
}

func (t *Tree) makeDir(name string, attributes Attributes, parents bool) error {
	if parent := path.Dir(name); parents && parent != "." {
		if err := t.makeDir(parent, Attributes{UID: attributes.UID, GID: attributes.GID}, true); err != nil {
			return err
		}
	}
	err := t.root.Mkdir(name, 0o755)
	if err == nil {
		return adopt(t.root, name, attributes)
	}
	if there, statErr := t.root.Stat(name); parents && statErr == nil && there.IsDir() {
		return nil
	}
	return err
}

// adopt gives a new entry to the volume's owner.
func adopt(dir *os.Root, name string, attributes Attributes) error {
	uid, gid := localstate.Owner()
	if err := dir.Lchown(name, uid, gid); err != nil {
		return err
	}
	return apply(dir, name, attributes)
}

// List describes what is in a directory, down to a depth, in the order of the paths.
func (t *Tree) List(given string, depth uint32) (entries []Entry, err error) {
	defer explain(&err, given)
	name, err := inside(given)
	if err != nil {
		return nil, err
	}
	entries = []Entry{}
	err = walk(t.root, name, path.Join("/", name), int(min(max(depth, 1), maxDepth)), func(dir *os.Root, name, shown string) error {
		if len(entries) == maxListed {
			return contract.ErrInvalidArgument.Errorf("a listing may have %d entries", maxListed).Suggest("Ask for less depth, or list it in a sandbox.")
		}
		entry, err := describe(dir, name, shown)
		if err == nil {
			entries = append(entries, entry)
		}
		return unlessGone(err)
	})
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	return entries, err
}

// Size adds up the lengths of the files, and [EntryBytes] for each entry.
func (t *Tree) Size(ctx context.Context) (size int64, err error) {
	defer explain(&err, "/")
	err = walk(t.root, ".", "/", maxDepth, func(dir *os.Root, name, _ string) error {
		size += EntryBytes
		if info, err := dir.Lstat(name); err == nil && info.Mode().IsRegular() {
			size += min(info.Size(), 1<<44) // so that many sparse files cannot overflow the sum
			size = min(size, 1<<60)
		}
		return ctx.Err()
	})
	return size, unlessGone(err)
}

// unlessGone drops the error for an entry that a sandbox has just replaced, or has closed to us.
func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	return err
}

// walk visits the entries under parent's entry name, whose path in the volume is shown.
func walk(parent *os.Root, name, shown string, depth int, visit func(dir *os.Root, name, shown string) error) error {
	dir, err := openDir(parent, name)
	if err != nil {
		return err
	}
	defer dir.Close()
	listing, err := dir.Open(".")
	if err != nil {
		return err
	}
	defer listing.Close()
	for {
		batch, err := listing.ReadDir(256)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, entry := range batch {
			below := path.Join(shown, entry.Name())
			err := visit(dir, entry.Name(), below)
			if err == nil && entry.IsDir() && depth > 1 {
				err = unlessGone(walk(dir, entry.Name(), below, depth-1, visit))
			}
			if err != nil {
				return err
			}
		}
	}
}

// openDir ends the name in a dot, or a pipe in the directory's place would be opened, and would block.
func openDir(parent *os.Root, name string) (*os.Root, error) { return parent.OpenRoot(name + "/.") }
