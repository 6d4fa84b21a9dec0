// Package wholefile writes files on the client's machine so that an
// interrupted write leaves the old content as it was.
package wholefile

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Write replaces the file at path, or the one that a link there leads to.
func Write(path string, content io.Reader, mode fs.FileMode) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer root.Close()
	return WriteIn(root, filepath.Base(path), content, mode)
}

// WriteIn replaces the entry name below root. It replaces a link, and never follows one.
func WriteIn(root *os.Root, name string, content io.Reader, mode fs.FileMode) error {
	temporary := filepath.Join(filepath.Dir(name), ".abx-"+rand.Text())
	f, err := root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if _, err = io.Copy(f, content); err == nil {
		err = f.Chmod(mode)
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = root.Rename(temporary, name)
	}
	if err != nil {
		_ = root.Remove(temporary)
	}
	return err
}
