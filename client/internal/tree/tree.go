// Package tree turns a directory on the client's machine into a tar stream, and back.
package tree

import (
	"archive/tar"
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

const bufferSize = 256 << 10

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
	if err := archive.Close(); err != nil {
		return err
	}
	return buffered.Flush()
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
