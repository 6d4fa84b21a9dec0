package agent

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
)

const (
	maxUploadBytes = 256 << 20
	maxUploads     = 1000
	// uploadLifetime makes room again, since no route deletes an upload.
	uploadLifetime = 24 * time.Hour
)

func (t *tx) uploads() table[api.Upload] { return tableOf[api.Upload](t, "upload", "uploads") }

// blobPath is where the content of an upload or an artifact is. Its parts are ids that the engine made.
func (e *Engine) blobPath(parts ...string) string {
	return filepath.Join(e.settings.stateDir, "blobs", filepath.Join(parts...))
}

// writeBlob returns once the content is on disk, so that no record outlasts it.
func writeBlob(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		_ = os.Remove(path) // The failure to write is what counts.
	}
	return err
}

// dropBlob removes a blob or a directory of them, once the records are gone.
func (t *tx) dropBlob(parts ...string) {
	t.committed = append(t.committed, func() { _ = os.RemoveAll(t.blobPath(parts...)) }) // Nothing refers to it any more.
}

// MaxFileBytes is the limit on an upload.
func (e *Engine) MaxFileBytes() int { return e.settings.maxFileBytes }

// Upload keeps content for later use by its id.
func (c *Caller) Upload(params *api.UploadParams) (*api.Upload, error) {
	switch {
	case len(params.Data) > c.settings.maxFileBytes:
		return nil, about("file", c.tooLarge())
	case params.Purpose != "user_data":
		return nil, invalid("purpose", "must be user_data")
	case params.Data == nil:
		return nil, invalid("file", "is needed: as a part of a form, or in base64 as data")
	case params.Filename == "" || len(params.Filename) > maxName:
		return nil, invalid("filename", "must have 1 to %d bytes", maxName)
	}
	upload := &api.Upload{
		ID: newID("file-"), Object: "file", CreatedAt: now(), ExpiresAt: time.Now().Add(uploadLifetime).Unix(), Filename: params.Filename,
		Bytes: int64(len(params.Data)), Purpose: params.Purpose, Status: "processed", Label: stateLabel("local_blob"),
	}
	if err := writeBlob(c.blobPath(upload.ID), params.Data); err != nil {
		return nil, err
	}
	err := c.transact(true, c.owner, func(t *tx) error {
		total, count := upload.Bytes, 1
		for other := range t.uploads().all {
			if other.ExpiresAt > now() {
				total, count = total+other.Bytes, count+1
				continue
			}
			t.uploads().delete(other.ID)
			t.dropBlob(other.ID)
		}
		if total > maxUploadBytes || count > maxUploads {
			return contract.ErrAgentsLimit.Errorf("a caller may upload %d files and %d bytes in a day", maxUploads, maxUploadBytes).Suggest("Send the file inline.")
		}
		t.uploads().put(upload.ID, upload)
		return nil
	})
	if err != nil {
		_ = os.Remove(c.blobPath(upload.ID)) // The refusal is what counts.
	}
	return upload, err
}

func (t *tx) uploaded(id string) ([]byte, error) {
	if upload := t.uploads().get(id); upload == nil || upload.ExpiresAt <= now() {
		return nil, contract.ErrUploadNotFound.Errorf("there is no upload %q", clip(id, 100))
	}
	return os.ReadFile(t.blobPath(id))
}
