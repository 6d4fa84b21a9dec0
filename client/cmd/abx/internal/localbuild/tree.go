package localbuild

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/user"
)

const (
	maxLinkHops = 40
	// maxTableBytes bounds a file that is read whole, such as /etc/passwd.
	maxTableBytes = 4 << 20
)

var (
	errNotDir   = errors.New("a part of the path is not a directory")
	errLinkLoop = errors.New("its links go round in a circle")
)

// tree is a file system in memory, whose contents stay where they are until they are read.
type tree struct {
	root *node
	// entries and bytes count all that was ever added, for the limits.
	entries, bytes int64
}

// node is a file. Hard links share one.
type node struct {
	// header has no name.
	header   tar.Header
	children map[string]*node
	open     func() (io.ReadCloser, error)
	// implied marks a directory that its archive has no entry for.
	implied bool
	// list, unless nil, has yet to fill children.
	list func() error
}

func newTree() *tree { return &tree{root: newDir()} }

func newDir() *node {
	return &node{header: tar.Header{Typeflag: tar.TypeDir, Mode: 0o755, ModTime: time.Unix(0, 0)}, children: map[string]*node{}, implied: true}
}

func newFile(content string) *node {
	return &node{
		header: tar.Header{Typeflag: tar.TypeReg, Mode: 0o644, Size: int64(len(content)), ModTime: now()},
		open:   func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(content)), nil },
	}
}

// now has the precision of a tar header.
func now() time.Time { return time.Now().UTC().Truncate(time.Second) }

func (n *node) isDir() bool { return n != nil && n.header.Typeflag == tar.TypeDir }

// load must be called before the children of a directory of the context are read.
func (n *node) load() error {
	if n.list == nil {
		return nil
	}
	if err := n.list(); err != nil {
		return err
	}
	n.list = nil
	return nil
}

// names returns a directory's entries in order.
func (n *node) names() ([]string, error) {
	err := n.load()
	return slices.Sorted(maps.Keys(n.children)), err
}

// resolve follows a path's links as a process whose root is the tree would: an absolute link starts
// at the tree, and ".." stops there. It returns the path without links, and the file there or nil.
func (t *tree) resolve(name string) (string, *node, error) {
	var parts []string
	trail, hops := []*node{t.root}, 0
	for pending := strings.Split(name, "/"); len(pending) > 0; {
		part, dir := pending[0], trail[len(trail)-1]
		pending = pending[1:]
		if part == "" || part == "." {
			continue
		}
		if part == ".." {
			if len(parts) > 0 {
				parts, trail = parts[:len(parts)-1], trail[:len(trail)-1]
			}
			continue
		}
		var next *node
		if dir != nil {
			if !dir.isDir() {
				return "", nil, mistake("%s: %w", name, errNotDir)
			}
			if err := dir.load(); err != nil {
				return "", nil, err
			}
			next = dir.children[part]
		}
		if next == nil || next.header.Typeflag != tar.TypeSymlink {
			parts, trail = append(parts, part), append(trail, next)
			continue
		}
		if hops++; hops > maxLinkHops {
			return "", nil, mistake("%s: %w", name, errLinkLoop)
		}
		if path.IsAbs(next.header.Linkname) {
			parts, trail = nil, trail[:1]
		}
		pending = append(strings.Split(next.header.Linkname, "/"), pending...)
	}
	return "/" + strings.Join(parts, "/"), trail[len(trail)-1], nil
}

// glob returns the paths that match a pattern, in order.
func (t *tree) glob(pattern string) ([]string, error) {
	matches := []string{"/"}
	for part := range strings.SplitSeq(strings.Trim(path.Clean("/"+pattern), "/"), "/") {
		var deeper []string
		for _, dir := range matches {
			_, found, _ := t.resolve(dir) // what cannot be entered has no matches
			if !found.isDir() {
				continue
			}
			names, err := found.names()
			if err != nil {
				return nil, err
			}
			for _, name := range names {
				// A name such as [id].js also matches itself.
				if matched, _ := path.Match(part, name); matched || name == part {
					deeper = append(deeper, path.Join(dir, name))
				}
			}
			if len(deeper) > maxEntries {
				return nil, errTooLarge
			}
		}
		matches = deeper
	}
	return matches, nil
}

func (t *tree) readFile(name string) ([]byte, error) {
	_, found, err := t.resolve(name)
	if err != nil {
		return nil, err
	}
	if found == nil || found.open == nil {
		return nil, fs.ErrNotExist
	}
	content, err := found.open()
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(io.LimitReader(content, maxTableBytes))
}

// findUser looks up USER[:GROUP] in the tree's own tables. "" is root.
func (t *tree) findUser(spec string) (*user.ExecUser, error) {
	// Numbers need no tables.
	users, _ := t.readFile("/etc/passwd")
	groups, _ := t.readFile("/etc/group")
	if len(users) == 0 {
		users = []byte("root:x:0:0::/root:/bin/sh\n")
	}
	if len(groups) == 0 {
		groups = []byte("root:x:0:\n")
	}
	found, err := user.GetExecUser(spec, &user.ExecUser{Home: "/"}, bytes.NewReader(users), bytes.NewReader(groups))
	if err != nil {
		return nil, mistake("%q is not in the image's /etc/passwd or /etc/group", spec).Suggest("Add the account in an earlier step, or give numbers.")
	}
	return found, nil
}

// findOwner is findUser for --chown, where a number alone is the group's too.
func (t *tree) findOwner(spec string) (*owner, error) {
	if _, err := strconv.Atoi(spec); err == nil {
		spec += ":" + spec
	}
	found, err := t.findUser(spec)
	if err != nil {
		return nil, err
	}
	return &owner{found.Uid, found.Gid}, nil
}
