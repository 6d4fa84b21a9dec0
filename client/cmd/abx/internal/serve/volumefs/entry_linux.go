package volumefs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
)

// ownerAttribute holds "UID:GID" of an entry for which a caller has named ids. Another form gets another name.
const ownerAttribute = "user.abx.v1.owner"

// Open opens the directory of a volume.
func Open(dir string) (*Tree, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		explain(&err, "/")
		return nil, err
	}
	return &Tree{root: root}, nil
}

// pinned is an entry that cannot be swapped for a link between a look at it and a change to it.
type pinned struct {
	*os.File
	info fs.FileInfo
}

func pin(dir *os.Root, name string) (pinned, error) {
	file, err := dir.OpenFile(name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return pinned{}, err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
	}
	return pinned{file, info}, err
}

// path is for the calls that take no descriptor of this kind.
func (p pinned) path() string { return "/proc/self/fd/" + strconv.Itoa(int(p.Fd())) }

func (p pinned) isPlain() bool { return p.info.Mode().IsRegular() || p.info.IsDir() }

func (p pinned) owner() (uid, gid uint32) {
	value := make([]byte, 32)
	if size, err := unix.Getxattr(p.path(), ownerAttribute, value); err == nil {
		if _, err := fmt.Sscanf(string(value[:size]), "%d:%d", &uid, &gid); err == nil {
			return uid, gid
		}
	}
	return defaultID, defaultID
}

// encodable keeps a time that a sandbox has set within the years that JSON can give.
func encodable(t syscall.Timespec) time.Time {
	const lastSecond = 253402300799
	seconds, nanos := t.Unix()
	return time.Unix(min(max(seconds, 0), lastSecond), nanos).UTC()
}

func describe(dir *os.Root, name, shown string) (Entry, error) {
	p, err := pin(dir, name)
	if err != nil {
		return Entry{}, err
	}
	defer p.Close()
	stat := p.info.Sys().(*syscall.Stat_t)
	entry := Entry{
		Name: path.Base(shown), Path: shown, Size: p.info.Size(), Mode: uint32(p.info.Mode().Perm()), UID: defaultID, GID: defaultID,
		Type:  cmp.Or(map[fs.FileMode]string{0: "file", fs.ModeDir: "directory", fs.ModeSymlink: "symlink"}[p.info.Mode().Type()], "unknown"),
		Atime: encodable(stat.Atim), Mtime: encodable(stat.Mtim), Ctime: encodable(stat.Ctim),
	}
	if p.isPlain() {
		entry.UID, entry.GID = p.owner()
	} else {
		entry.Target, _ = dir.Readlink(name) // only a link has one
	}
	return entry, nil
}

func apply(dir *os.Root, name string, attributes Attributes) error {
	p, err := pin(dir, name)
	if err != nil {
		return err
	}
	defer p.Close()
	if !p.isPlain() {
		return contract.ErrInvalidArgument.Errorf("only a file or a directory has an owner and a mode to set")
	}
	mode := uint32(p.info.Mode().Perm())
	if attributes.UID != nil || attributes.GID != nil {
		uid, gid := p.owner()
		owner := fmt.Appendf(nil, "%d:%d", *cmp.Or(attributes.UID, &uid), *cmp.Or(attributes.GID, &gid))
		// Setting an attribute needs the right to write.
		if err := unix.Chmod(p.path(), mode|0o200); err != nil {
			return err
		}
		if err := unix.Setxattr(p.path(), ownerAttribute, owner, 0); err != nil {
			return errors.Join(explainAttribute(err), unix.Chmod(p.path(), mode))
		}
	}
	return unix.Chmod(p.path(), *cmp.Or(attributes.Mode, &mode))
}

func explainAttribute(err error) error {
	if errors.Is(err, unix.ENOTSUP) {
		return contract.ErrFeatureNotSupported.Errorf("the service's file system has no extended attributes, in which to keep a uid or a gid").Suggest("Leave them out.")
	}
	return err
}
