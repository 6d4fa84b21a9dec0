// Package tree turns a directory on the client's machine into a tar stream, and back.
package tree

import (
	"archive/tar"
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/agent-sandbox-go/abx/client/internal/wholefile"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

const (
	bufferSize     = 256 << 10
	maxDirectories = 1_000_000
)

// Pack writes the directories, files and links below dir. Sockets, pipes and devices are left out.
func Pack(w io.Writer, dir string, excludes wire.Excludes) error {
	buffered := bufio.NewWriterSize(w, bufferSize)
	archive := tar.NewWriter(buffered)
	// An fs.FS would refuse names that are not UTF-8.
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	err = filepath.WalkDir(dir, func(local string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name, err := filepath.Rel(dir, local)
		name = filepath.ToSlash(name)
		switch {
		case err != nil || name == ".":
			return err
		case excludes.Match(name) && entry.IsDir():
			return fs.SkipDir
		case excludes.Match(name) || entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0:
			return nil
		}
		return packEntry(archive, local, name, entry)
	})
	if err != nil {
		return err
	}
	return errors.Join(archive.Close(), buffered.Flush())
}

// Permissions returns the mode that a local file should have in a sandbox.
func Permissions(info fs.FileInfo) fs.FileMode {
	if runtime.GOOS == "windows" {
		return info.Mode().Perm() &^ 0o022 // it reports every file as writable by all
	}
	return info.Mode().Perm()
}

func packEntry(archive *tar.Writer, local, name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(Permissions(info)), ModTime: info.ModTime(), Format: tar.FormatPAX}
	switch {
	case info.IsDir():
		header.Typeflag = tar.TypeDir
		return archive.WriteHeader(header)
	case !info.Mode().IsRegular():
		target, err := os.Readlink(local)
		if err != nil {
			return err
		}
		header.Typeflag, header.Linkname = tar.TypeSymlink, filepath.ToSlash(target)
		return archive.WriteHeader(header)
	}
	f, err := os.Open(local)
	if err != nil {
		return err
	}
	defer f.Close()
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err = io.CopyN(archive, f, header.Size); errors.Is(err, io.EOF) {
		return contract.ErrFileOperation.Errorf("%s shrank while it was being read", local).Suggest("Upload it again when nothing writes to it.")
	}
	return err
}

// Unpack merges a stream into dir. The stream is not trusted: nothing is
// written outside dir, and no file gets a setuid bit.
func Unpack(r io.Reader, dir string, excludes wire.Excludes) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()

	type directory struct {
		name string
		mode fs.FileMode
	}
	var directories []directory
	archive := tar.NewReader(bufio.NewReaderSize(r, bufferSize))
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		name, err := localName(header.Name)
		if err != nil {
			return err
		}
		if name == "." || excluded(excludes, path.Clean(header.Name)) {
			continue
		}
		if err := unpackEntry(root, name, header, archive); err != nil {
			return err
		}
		if header.Typeflag != tar.TypeDir {
			continue
		}
		if len(directories) == maxDirectories {
			return contract.ErrFileSizeLimit.Errorf("the tree has more than %d directories", maxDirectories).Suggest("Download it in parts.")
		}
		directories = append(directories, directory{name, fs.FileMode(header.Mode).Perm()})
	}
	// A directory gets its mode last, since that may forbid filling it.
	for _, d := range slices.Backward(directories) {
		if err := root.Chmod(d.name, d.mode); err != nil {
			return err
		}
	}
	return nil
}

func localName(name string) (string, error) {
	local := filepath.Clean(filepath.FromSlash(name))
	if !filepath.IsLocal(local) {
		return "", contract.ErrProtocol.Errorf("the sandbox sent the entry %q, which is outside the tree", name)
	}
	return local, nil
}

func excluded(excludes wire.Excludes, name string) bool {
	for ; len(excludes) > 0 && name != "."; name = path.Dir(name) {
		if excludes.Match(name) {
			return true
		}
	}
	return false
}

func unpackEntry(root *os.Root, name string, header *tar.Header, content io.Reader) error {
	if err := root.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		if err := root.MkdirAll(name, 0o700); err != nil {
			return err
		}
		return root.Chmod(name, fs.FileMode(header.Mode).Perm()|0o700)
	case tar.TypeReg:
		if err := wholefile.WriteIn(root, name, content, fs.FileMode(header.Mode).Perm()); err != nil {
			return err
		}
		return root.Chtimes(name, header.ModTime, header.ModTime)
	case tar.TypeSymlink, tar.TypeLink:
		if err := root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if header.Typeflag == tar.TypeSymlink {
			return root.Symlink(filepath.FromSlash(header.Linkname), name)
		}
		return root.Link(filepath.FromSlash(header.Linkname), name)
	}
	return nil
}
