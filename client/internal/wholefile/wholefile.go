// Package wholefile writes files on the client's machine so that an interrupted write
// leaves the old content as it was, and nothing else behind.
//
// On Linux the new content has no name until it is complete, so even SIGKILL leaves nothing.
// Elsewhere, and on file systems that cannot do that, it has a hidden name that follows from
// the target's. The next write of that target removes what a killed one left there.
package wholefile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

const draftPrefix = ".abx-"

// Write replaces the file at path, or the one that a link there leads to.
func Write(path string, content io.Reader, mode fs.FileMode) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	dir, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return WriteIn(dir, filepath.Base(path), content, mode)
}

// WriteIn replaces the entry of dir with this name. It replaces a link, and never follows one.
func WriteIn(dir *os.Root, name string, content io.Reader, mode fs.FileMode) error {
	if err := writeUnnamed(dir, name, content, mode); !errors.Is(err, errNeedsName) {
		return err
	}
	return writeNamed(dir, name, content, mode)
}

// errNeedsName says that the file system cannot make a file without a name. No content has been read.
var errNeedsName = errors.New("a file needs a name here")

func fill(file *os.File, content io.Reader, mode fs.FileMode) error {
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	return file.Chmod(mode)
}

func writeNamed(dir *os.Root, name string, content io.Reader, mode fs.FileMode) error {
	var file, lock *os.File
	draft, err := claimDraft(dir, name, func(draft string) (err error) {
		if file, err = dir.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
			return err
		}
		// The lock has a handle of its own, because it must outlast the file's until the rename.
		lock, err = lockDraft(dir, draft)
		if errors.Is(err, errors.ErrUnsupported) {
			return nil // Without locks, no other write takes the draft for abandoned either.
		}
		if err == nil && !isAt(dir, draft, file) {
			lock.Close()
			err = fs.ErrExist
		}
		if err != nil {
			// Another write took the draft for abandoned before it was locked.
			file.Close()
			return fs.ErrExist
		}
		return nil
	})
	if err != nil {
		return err
	}
	if lock != nil {
		defer lock.Close()
	}
	err = fill(file, content, mode)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = dir.Remove(draft)
		return err
	}
	return putInPlace(dir, draft, name)
}

func putInPlace(dir *os.Root, draft, name string) error {
	err := dir.Rename(draft, name)
	if err != nil {
		_ = dir.Remove(draft)
	}
	return err
}

func usualDraft(name string) string {
	return fmt.Sprintf("%s%08x", draftPrefix, crc32.ChecksumIEEE([]byte(name)))
}

// claimDraft returns the name under which create has made a draft for the entry name.
// That is the usual one, unless another write is using it now.
func claimDraft(dir *os.Root, name string, create func(draft string) error) (string, error) {
	draft := usualDraft(name)
	err := create(draft)
	if errors.Is(err, fs.ErrExist) {
		removeAbandoned(dir, draft)
		err = create(draft)
	}
	if errors.Is(err, fs.ErrExist) {
		draft = draftPrefix + rand.Text()
		err = create(draft)
	}
	return draft, err
}

// removeAbandoned removes a draft that no running program has locked.
func removeAbandoned(dir *os.Root, draft string) {
	if info, err := dir.Lstat(draft); err != nil || !info.Mode().IsRegular() {
		return
	}
	if lock, err := lockDraft(dir, draft); err == nil {
		defer lock.Close()
		_ = dir.Remove(draft)
	}
}

// lockDraft returns a handle that keeps the draft locked until it is closed.
func lockDraft(dir *os.Root, draft string) (*os.File, error) {
	handle, err := dir.OpenFile(draft, os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	if err = tryLock(handle); err == nil && !isAt(dir, draft, handle) {
		err = fs.ErrNotExist
	}
	if err != nil {
		handle.Close()
		return nil, err
	}
	return handle, nil
}

// isAt reports whether the open file is the one that has this name.
func isAt(dir *os.Root, name string, file *os.File) bool {
	named, err := dir.Lstat(name)
	if err != nil {
		return false
	}
	open, err := file.Stat()
	return err == nil && os.SameFile(named, open)
}
