package image

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/agent-sandbox-go/abx/client/internal/localstate"
)

// What an image may hold, over all of its layers.
const (
	maxBytes    = 256 << 30
	maxEntries  = 5_000_000
	maxPathLen  = 4096
	maxLinkHops = 40
	maxPadding  = 16 << 20 // after the end of a layer's archive
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// tree is the root file system that layers are applied to. Every operation goes through
// an os.Root, so nothing in a layer can reach outside it.
//
// A sandbox has one id, so all files get that owner. Set-id bits and devices, which it
// could not use, are left out, and directories stay open to their owner. The real owners and
// modes are noted apart.
type tree struct {
	root           *os.Root
	uid, gid       int
	bytes, entries int64
	owners         owners

	// written holds the paths of the current layer, which its whiteouts do not affect.
	written map[string]bool
	// Entries come in runs that share a directory, which is resolved and opened once.
	lastName, lastPath string
	last               *os.Root
}

func newTree(dir string) (*tree, error) {
	t := &tree{owners: owners{}}
	t.uid, t.gid = localstate.Owner()
	// An earlier attempt may have been killed halfway.
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return nil, err
	}
	if err := os.Chown(dir, t.uid, t.gid); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	t.root = root
	return t, nil
}

func (t *tree) close() {
	t.forgetLast()
	t.root.Close()
}

func (t *tree) forgetLast() {
	if t.last != nil {
		t.last.Close()
		t.last = nil
	}
}

func (t *tree) apply(layer io.Reader) error {
	t.written = map[string]bool{}
	t.forgetLast()
	archive := tar.NewReader(layer)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		t.entries++
		if header.Size > maxBytes-t.bytes || t.entries > maxEntries || max(len(header.Name), len(header.Linkname)) > maxPathLen {
			return fmt.Errorf("an image may have %d GiB in %d files, with paths of %d bytes", maxBytes>>30, maxEntries, maxPathLen)
		}
		if err := t.add(header, archive); err != nil {
			return fmt.Errorf("%s: %w", header.Name, err)
		}
	}
}

func (t *tree) add(header *tar.Header, content io.Reader) error {
	dirName, name := path.Split(path.Clean("/" + header.Name))
	if name == "" || header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	dir, dirPath, err := t.openDir(dirName)
	if err != nil {
		return err
	}
	if name == opaqueMarker {
		return t.hideEntries(dirPath)
	}
	if hidden, ok := strings.CutPrefix(name, whiteoutPrefix); ok {
		if hidden == "" || hidden == "." || hidden == ".." {
			return errors.New("the whiteout names no file")
		}
		return t.hide(path.Join(dirPath, hidden))
	}
	t.written[path.Join(dirPath, name)] = true
	existing, err := dir.Lstat(name)
	keep := err == nil && existing.IsDir() && header.Typeflag == tar.TypeDir
	if err == nil && !keep {
		if err := dir.RemoveAll(name); err != nil {
			return err
		}
	}
	mode := header.FileInfo().Mode() & (fs.ModePerm | fs.ModeSticky)
	if header.Typeflag == tar.TypeDir {
		mode |= 0o700
	}
	t.owners.note(path.Join(dirPath, name), header, mode)
	switch header.Typeflag {
	case tar.TypeDir:
		if keep {
			return dir.Chmod(name, mode)
		}
		return t.makeDir(dir, name, mode)
	case tar.TypeReg, tar.TypeGNUSparse:
		t.bytes += header.Size
		if err := t.writeFile(dir, name, mode, content); err != nil {
			return err
		}
		return dir.Chtimes(name, header.ModTime, header.ModTime) // Python trusts its caches by this time
	case tar.TypeSymlink:
		if err := dir.Symlink(header.Linkname, name); err != nil {
			return err
		}
		return dir.Lchown(name, t.uid, t.gid)
	case tar.TypeLink:
		targetDir, targetName := path.Split(path.Clean("/" + header.Linkname))
		if targetDir, err = t.resolve(targetDir); err != nil {
			return err
		}
		return t.root.Link(path.Join(targetDir, targetName), path.Join(dirPath, name))
	}
	return nil
}

func (t *tree) makeDir(in *os.Root, name string, mode fs.FileMode) error {
	if err := in.Mkdir(name, 0o700); err != nil {
		return err
	}
	if err := in.Lchown(name, t.uid, t.gid); err != nil {
		return err
	}
	return in.Chmod(name, mode)
}

func (t *tree) writeFile(dir *os.Root, name string, mode fs.FileMode, content io.Reader) (err error) {
	file, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	if err := file.Chown(t.uid, t.gid); err != nil {
		return err
	}
	return file.Chmod(mode)
}

func (t *tree) openDir(name string) (*os.Root, string, error) {
	if t.last != nil && name == t.lastName {
		return t.last, t.lastPath, nil
	}
	t.forgetLast()
	resolved, err := t.resolve(name)
	if err != nil {
		return nil, "", err
	}
	for dir := resolved; dir != "."; dir = path.Dir(dir) {
		t.written[dir] = true
	}
	t.lastName, t.lastPath = name, resolved
	t.last, err = t.root.OpenRoot(resolved)
	return t.last, resolved, err
}

// resolve follows a directory's links as a process inside would, where an absolute one
// starts at the tree and ".." stops there. It makes what is missing.
func (t *tree) resolve(name string) (string, error) {
	resolved, hops := ".", 0
	for pending := strings.Split(name, "/"); len(pending) > 0; {
		next := path.Join(".", path.Join("/", resolved, pending[0]))
		pending = pending[1:]
		info, err := t.root.Lstat(next)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			delete(t.owners, next)
			resolved, err = next, t.makeDir(t.root, next, 0o755)
		case err != nil:
		case info.IsDir():
			resolved = next
		case info.Mode()&fs.ModeSymlink == 0:
			err = syscall.ENOTDIR
		case hops == maxLinkHops:
			err = syscall.ELOOP
		default:
			var target string
			if target, err = t.root.Readlink(next); path.IsAbs(target) {
				resolved = "."
			}
			pending, hops = append(strings.Split(target, "/"), pending...), hops+1
		}
		if err != nil {
			return "", err
		}
	}
	return resolved, nil
}

// hide removes what earlier layers have put at a path.
func (t *tree) hide(name string) error {
	if !t.written[name] {
		return t.root.RemoveAll(name)
	}
	if info, err := t.root.Lstat(name); err == nil && info.IsDir() {
		return t.hideEntries(name)
	}
	return nil
}

func (t *tree) hideEntries(name string) error {
	dir, err := t.root.Open(name)
	if err != nil {
		return err
	}
	entries, err := dir.Readdirnames(0)
	dir.Close()
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := t.hide(path.Join(name, entry)); err != nil {
			return err
		}
	}
	return nil
}
