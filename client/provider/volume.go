package provider

import (
	"context"
	"iter"
	"time"
)

// Volume is a directory that outlives the sandboxes which mount it.
type Volume struct {
	Name string `json:"name"`
	// CreatedAt is zero if the provider does not say.
	CreatedAt time.Time `json:"created_at,omitzero"`
	// Dir is where its files are, if they are on this machine. Sandboxes write them, so do not trust them.
	Dir string `json:"dir,omitempty"`
}

// VolumeMount shows a volume inside a sandbox.
type VolumeMount struct {
	Name     string
	Target   string // an absolute path in the sandbox
	ReadOnly bool
}

// VolumeKeeper keeps volumes. An unknown name is contract.ErrResourceNotFound.
type VolumeKeeper interface {
	// CreateVolume makes an empty volume. A name that is taken is contract.ErrConflict.
	CreateVolume(ctx context.Context, name string) (Volume, error)
	Volume(ctx context.Context, name string) (Volume, error)
	Volumes(ctx context.Context) iter.Seq2[Volume, error]
	// DeleteVolume may refuse, with contract.ErrConflict, while a sandbox has the volume.
	DeleteVolume(ctx context.Context, name string) error
}
