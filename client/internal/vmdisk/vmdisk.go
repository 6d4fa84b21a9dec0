// Package vmdisk writes the read-only disks of virtual machines, in the EROFS format. It needs no
// root to give their files any owner.
package vmdisk

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/erofs/go-erofs"
)

// Disk is one that is being written. Paths on it are absolute, and missing directories are made.
type Disk struct{ *erofs.Writer }

// Write has fill put files on a new disk, which appears at path whole and flushed, or not at all.
// Only one may be written to a path at a time.
func Write(path string, fill func(Disk) error) error {
	draft, err := os.OpenFile(path+".new", os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	disk := Disk{erofs.Create(draft, erofs.WithTempDir(filepath.Dir(path)))}
	if err := errors.Join(fill(disk), disk.Close()); err != nil {
		return err
	}
	if err := draft.Sync(); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}

// Put adds a regular file.
func (d Disk) Put(path string, mode os.FileMode, content io.Reader) error {
	file, err := d.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(mode), file.Close())
}
