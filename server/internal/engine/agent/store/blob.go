package store

import (
	"errors"
	"os"
	"path/filepath"
)

// BlobPath returns the file that holds an upload or an artifact. The parts must come from [NewID], never from a request.
func (s *Store) BlobPath(parts ...string) string {
	return filepath.Join(s.dir, "blobs", filepath.Join(parts...))
}

// WriteBlob returns once the content is on disk, so that a crash cannot leave a record without its content.
func WriteBlob(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(path) // The failure to write is what counts.
	}
	return err
}

// DropBlob removes a blob, or a directory of them, after the commit.
func (t *Tx) DropBlob(parts ...string) {
	t.AfterCommit(func() { _ = os.RemoveAll(t.Store().BlobPath(parts...)) }) // Nothing refers to it any more.
}
