package localstate

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// Image is the manifest of an unpacked image.
type Image struct {
	Versioned
	ID        string            `json:"id"` // the digest of its configuration, in hex
	Env       []string          `json:"env,omitempty"`
	User      string            `json:"user,omitempty"`
	Workdir   string            `json:"workdir,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	SizeBytes int64             `json:"size_bytes"`
	PulledAt  time.Time         `json:"pulled_at"`

	// Hold keeps the image from being pruned until it is released.
	Hold *os.File `json:"-"`
}

// Dir returns the image's directory.
func (i *Image) Dir() string { return i.Hold.Name() }

// HoldImage opens an image that is in the cache.
func (r Root) HoldImage(id string) (*Image, error) {
	hold, err := Share(filepath.Join(r.Images(), filepath.Base(id)))
	if err != nil {
		return nil, err
	}
	image, err := ReadJSON[Image](filepath.Join(hold.Name(), control.ManifestFile))
	if err != nil {
		Release(hold)
		return nil, err
	}
	image.Hold = hold
	return image, nil
}

// Pin keeps an image from being pruned for as long as the directory user exists. It is a
// hard link to the image's manifest, so the count of users cannot go stale.
func Pin(imageDir, user string) error {
	return os.Link(filepath.Join(imageDir, control.ManifestFile), filepath.Join(user, "image.json"))
}

// Pinned reports whether [Pin] holds an image.
func Pinned(imageDir string) bool {
	return hasOtherNames(filepath.Join(imageDir, control.ManifestFile))
}

// OpenImage returns a held image, fetching it if need be. It is nil unless the program
// imports package image, whose registry client the others need not link.
var OpenImage imageSource

// PullImage is the same, but asks the source even for an image that is in the cache.
var PullImage imageSource

// ImageDisk returns a held image as a read-only disk, which it makes on first use. Like
// OpenImage, it is nil unless the program imports package image.
var ImageDisk func(ctx context.Context, imageDir string, progress func(provider.Progress)) (path string, err error)

type imageSource func(ctx context.Context, root Root, reference string, progress func(provider.Progress)) (*Image, error)
