package agent

import (
	"os"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
)

const (
	maxUploadBytes = 256 << 20
	maxUploads     = 1000
	// uploadLifetime is how long an upload is kept. No route deletes one, so only expiry makes room.
	uploadLifetime = 24 * time.Hour
)

func uploadTable(t *store.Tx) store.Table[api.Upload] {
	return store.TableOf[api.Upload](t, "upload", "uploads")
}

// MaxFileBytes is the limit on an upload.
func (e *Engine) MaxFileBytes() int { return e.settings.maxFileBytes }

// Upload keeps content for later use by its id.
func (c *Caller) Upload(params *api.UploadParams) (*api.Upload, error) {
	switch {
	case len(params.Data) > c.settings.maxFileBytes:
		return nil, shape.About("file", c.tooLarge())
	case params.Purpose != "user_data":
		return nil, shape.Invalid("purpose", "must be user_data")
	case params.Data == nil:
		return nil, shape.Invalid("file", "is needed: as a part of a form, or in base64 as data")
	case params.Filename == "" || len(params.Filename) > shape.MaxName:
		return nil, shape.Invalid("filename", "must have 1 to %d bytes", shape.MaxName)
	}
	upload := &api.Upload{
		ID: store.NewID("file-"), Object: "file", CreatedAt: shape.Now(), ExpiresAt: time.Now().Add(uploadLifetime).Unix(), Filename: params.Filename,
		Bytes: int64(len(params.Data)), Purpose: params.Purpose, Status: "processed", Label: shape.StateLabel("local_blob"),
	}
	if err := store.WriteBlob(c.db.BlobPath(upload.ID), params.Data); err != nil {
		return nil, err
	}
	err := c.db.Update(c.owner, func(t *store.Tx) error {
		total, count := upload.Bytes, 1
		for other := range uploadTable(t).All {
			if other.ExpiresAt > shape.Now() {
				total = total + other.Bytes
				count = count + 1
				continue
			}
			uploadTable(t).Delete(other.ID)
			t.DropBlob(other.ID)
		}
		if total > maxUploadBytes || count > maxUploads {
			return contract.ErrAgentsLimit.Errorf("a caller may upload %d files and %d bytes in a day", maxUploads, maxUploadBytes).Suggest("Send the file inline.")
		}
		uploadTable(t).Put(upload.ID, upload)
		return nil
	})
	if err != nil {
		_ = os.Remove(c.db.BlobPath(upload.ID)) // The refusal is what counts.
	}
	return upload, err
}

func uploaded(t *store.Tx, id string) ([]byte, error) {
	if upload := uploadTable(t).Get(id); upload == nil || upload.ExpiresAt <= shape.Now() {
		return nil, contract.ErrUploadNotFound.Errorf("there is no upload %q", shape.Clip(id, 100))
	}
	return os.ReadFile(t.Store().BlobPath(id))
}
