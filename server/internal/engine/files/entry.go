package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/memory"
)

// Entry describes a file, a directory or a symbolic link itself.
type Entry struct {
	Path                        string
	Mode                        fs.FileMode
	Size                        int64
	UID, GID                    int
	Inode                       uint64
	Modified, Accessed, Changed time.Time
	// Link is the text of a symbolic link.
	Link string
}

// Name returns the last component of the path.
func (e Entry) Name() string { return filepath.Base(e.Path) }

func entryOf(path string, stat *unix.Stat_t) Entry {
	mode := fs.FileMode(stat.Mode & 0o777)
	switch kind(stat) {
	case unix.S_IFDIR:
		mode |= fs.ModeDir
	case unix.S_IFLNK:
		mode |= fs.ModeSymlink
	case unix.S_IFIFO:
		mode |= fs.ModeNamedPipe
	case unix.S_IFSOCK:
		mode |= fs.ModeSocket
	case unix.S_IFCHR:
		mode |= fs.ModeDevice | fs.ModeCharDevice
	case unix.S_IFBLK:
		mode |= fs.ModeDevice
	}
	for _, special := range specialBits {
		if stat.Mode&special.unix != 0 {
			mode |= special.mode
		}
	}
	return Entry{
		Path: path, Mode: mode, Size: stat.Size, UID: int(stat.Uid), GID: int(stat.Gid), Inode: stat.Ino,
		Modified: time.Unix(stat.Mtim.Unix()), Accessed: time.Unix(stat.Atim.Unix()), Changed: time.Unix(stat.Ctim.Unix()),
	}
}

var specialBits = [...]struct {
	unix uint32
	mode fs.FileMode
}{{unix.S_ISUID, fs.ModeSetuid}, {unix.S_ISGID, fs.ModeSetgid}, {unix.S_ISVTX, fs.ModeSticky}}

// Permissions returns the bits that chmod takes.
func (e Entry) Permissions() uint32 {
	bits := uint32(e.Mode.Perm())
	for _, special := range specialBits {
		if e.Mode&special.mode != 0 {
			bits |= special.unix
		}
	}
	return bits
}

func entryAt(dir int, name, path string) (Entry, error) {
	var stat unix.Stat_t
	if err := statAt(dir, name, &stat); err != nil {
		return Entry{}, err
	}
	entry := entryOf(path, &stat)
	if kind(&stat) == unix.S_IFLNK {
		var text [unix.PathMax]byte
		n, err := unix.Readlinkat(dir, name, text[:])
		if err != nil {
			return Entry{}, err
		}
		entry.Link = string(text[:n])
	}
	return entry, nil
}

// Stat describes path, whose last component may be a symbolic link.
func Stat(path string) (Entry, error) {
	parent, name := split(path)
	dir, err := open(parent, directory)
	if err != nil {
		return Entry{}, failure("stat", path, err)
	}
	defer unix.Close(dir)
	entry, err := entryAt(dir, name, path)
	return entry, failure("stat", path, err)
}

// WalkOptions bound a walk. The zero value visits everything that can be read.
type WalkOptions struct {
	// MaxDepth, if positive, is the deepest level visited. Direct children are level 1.
	MaxDepth int
	// Keep, if set, says which paths to visit. What is below a refused one is left out too.
	Keep func(path string) bool
	// Strict makes an unreadable directory below the root an error, and not an empty one.
	Strict bool
	// Metered charges the names of each directory, which are held to be sorted, to the memory
	// lease of ctx. It is for walks that wait on nothing else.
	Metered bool
}

// Walk visits what is below the directory root, in name order, each directory
// before its contents. Visit may return [fs.SkipDir] for a directory, or [fs.SkipAll].
func Walk(ctx context.Context, root string, options WalkOptions, visit func(Entry) error) error {
	fd, err := open(root, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return failure("list", root, err)
	}
	if err = options.walk(ctx, fd, root, 1, visit); errors.Is(err, fs.SkipAll) {
		return nil
	}
	return err
}

const (
	namesBatch = 512
	// nameOverhead is the memory that a name takes in a growing slice, beside its bytes.
	nameOverhead = 48
)

// walk closes fd.
func (o *WalkOptions) walk(ctx context.Context, fd int, dir string, depth int, visit func(Entry) error) error {
	file := os.NewFile(uintptr(fd), dir)
	defer file.Close()
	var lease *memory.Lease
	if o.Metered {
		lease = memory.From(ctx)
	}
	var names []string
	var charged int64
	defer func() { lease.Shrink(charged) }()
	for {
		batch, err := file.Readdirnames(namesBatch)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return o.unreadable(dir, depth == 1, err)
		}
		var size int64
		for _, name := range batch {
			size += int64(nameOverhead + len(name))
		}
		if err := lease.Grow(ctx, size); err != nil {
			return err
		}
		names, charged = append(names, batch...), charged+size
	}
	slices.Sort(names)
	for _, name := range names {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		path := filepath.Join(dir, name)
		if isTemp(name) || (o.Keep != nil && !o.Keep(path)) {
			continue
		}
		entry, err := entryAt(fd, name, path)
		if err != nil {
			err = o.unreadable(path, false, err)
		} else if err = visit(entry); err == nil && entry.Mode.IsDir() && depth != o.MaxDepth {
			err = o.descend(ctx, fd, path, depth+1, visit)
		}
		if err != nil && !errors.Is(err, fs.SkipDir) {
			return err
		}
	}
	return nil
}

func (o *WalkOptions) descend(ctx context.Context, parent int, path string, depth int, visit func(Entry) error) error {
	if len(path) >= unix.PathMax {
		return o.unreadable(path, false, unix.ENAMETOOLONG)
	}
	fd, err := openAt(parent, filepath.Base(path), unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return o.unreadable(path, false, err)
	}
	return o.walk(ctx, fd, path, depth, visit)
}

// unreadable passes over what has vanished meanwhile.
func (o *WalkOptions) unreadable(path string, root bool, err error) error {
	if root || (o.Strict && !is(err, unix.ENOENT)) || is(err, unix.EMFILE, unix.ENFILE) {
		return failure("list", path, err)
	}
	return nil
}
