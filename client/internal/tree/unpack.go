package tree

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/agent-sandbox-go/abx/client/internal/wholefile"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

const (
	maxDirectories = 1_000_000
	// maxPathBytes is twice what Linux allows. It bounds the directories that are open at once.
	maxPathBytes = 8192
)

// Unpack merges a stream into dir. The stream is not trusted: nothing is
// written outside dir, and no file gets a setuid bit.
func Unpack(r io.Reader, dir string, excludes wire.Excludes) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	top, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	u := unpacker{cursor: cursor{top: top}, excludes: excludes}
	defer u.close()

	archive := tar.NewReader(bufio.NewReaderSize(r, bufferSize))
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return u.restrictDirectories()
		} else if err != nil {
			return err
		}
		name, err := localName(header.Name)
		if err != nil {
			return err
		}
		if name == "." || u.excluded(name) {
			continue
		}
		if err := u.add(name, header, archive); err != nil {
			return err
		}
	}
}

type unpacker struct {
	cursor
	excludes wire.Excludes
	// lastKept is the latest entry that was not excluded, so none of its parents is either.
	lastKept    string
	directories int
	// restricted are the directories whose mode would forbid filling them. They get it last.
	restricted []restrictedDir
}

type restrictedDir struct {
	name string
	mode fs.FileMode
}

func localName(name string) (string, error) {
	if len(name) > maxPathBytes {
		return "", contract.ErrProtocol.Errorf("the sandbox sent a path of more than %d bytes", maxPathBytes)
	}
	local := filepath.Clean(filepath.FromSlash(name))
	if !filepath.IsLocal(local) {
		return "", contract.ErrProtocol.Errorf("the sandbox sent the entry %q, which is outside the tree", name)
	}
	return local, nil
}

func (u *unpacker) excluded(name string) bool {
	for part := name; len(u.excludes) > 0 && part != "." && !within(part, u.lastKept); part = filepath.Dir(part) {
		if u.excludes.Match(filepath.ToSlash(part)) {
			return true
		}
	}
	u.lastKept = name
	return false
}

func (u *unpacker) add(name string, header *tar.Header, content io.Reader) error {
	dir, err := u.enter(filepath.Dir(name))
	if err != nil {
		return err
	}
	base, mode := filepath.Base(name), fs.FileMode(header.Mode).Perm()
	switch header.Typeflag {
	case tar.TypeDir:
		return u.addDirectory(dir, name, mode)
	case tar.TypeReg:
		if err := wholefile.WriteIn(dir, base, content, mode); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return dir.Chtimes(base, header.ModTime, header.ModTime)
	case tar.TypeSymlink, tar.TypeLink:
		if err := dir.Remove(base); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: %w", name, err)
		}
		if header.Typeflag == tar.TypeSymlink {
			return dir.Symlink(filepath.FromSlash(header.Linkname), base)
		}
		return u.top.Link(filepath.FromSlash(header.Linkname), name)
	}
	return nil
}

func (u *unpacker) addDirectory(parent *os.Root, name string, mode fs.FileMode) error {
	if u.directories++; u.directories > maxDirectories {
		return contract.ErrFileSizeLimit.Errorf("the tree has more than %d directories", maxDirectories).Suggest("Download it in parts.")
	}
	if mode&0o700 != 0o700 {
		u.restricted = append(u.restricted, restrictedDir{name, mode})
	}
	return u.try(parent, name, func(dir *os.Root, name string) error {
		if err := dir.MkdirAll(name, 0o700); err != nil {
			return err
		}
		return dir.Chmod(name, mode|0o700)
	})
}

func (u *unpacker) restrictDirectories() error {
	for _, d := range slices.Backward(u.restricted) {
		parent, err := u.enter(filepath.Dir(d.name))
		if err != nil {
			return err
		}
		if err := u.try(parent, d.name, func(dir *os.Root, name string) error { return dir.Chmod(name, d.mode) }); err != nil {
			return err
		}
	}
	return nil
}
