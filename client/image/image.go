// Package image lets local sandboxes run on OCI images. Importing it is all that takes:
//
//	import _ "github.com/agent-sandbox-go/abx/client/image"
//
//	sb, err := client.Create(ctx, client.Spec{Image: "python:3.12-slim"})
//
// An image is unpacked once, into a [Cache] that all sandboxes share copy-on-write.
// A reference is one of:
//
//	python:3.12-slim     in a registry, with the credentials of `docker login` or `podman login`
//	oci:DIR              an OCI layout
//	docker-archive:FILE  the output of `docker save`, gzipped or not
//	./PATH or /PATH      either of those two
//	docker-daemon:NAME   in the local Docker engine, such as one just built
//
// A tag that is in the cache is not looked up again: [Cache.Pull] does that.
package image

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/internal/serverbin"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

func init() {
	localstate.ImageDisk = imageDisk
	localstate.OpenImage = func(ctx context.Context, root localstate.Root, reference string, progress func(provider.Progress)) (*localstate.Image, error) {
		return (&Cache{root}).open(ctx, reference, false, progress)
	}
	localstate.PullImage = func(ctx context.Context, root localstate.Root, reference string, progress func(provider.Progress)) (*localstate.Image, error) {
		return (&Cache{root}).open(ctx, reference, true, progress)
	}
}

// Image is an image in the cache.
type Image struct {
	// ID is the digest of its configuration, as `docker images` shows it.
	ID string `json:"id"`
	// References are the names that lead to it. A tag that has moved on leaves none.
	References []string          `json:"references"`
	Labels     map[string]string `json:"labels,omitempty"`
	SizeBytes  int64             `json:"size_bytes"`
	PulledAt   time.Time         `json:"pulled_at"`
}

// Cache holds unpacked images. Many goroutines and processes may use one at a time.
type Cache struct{ root localstate.Root }

// OpenCache returns the cache under home. Empty means $ABX_HOME, or else ~/.abx.
func OpenCache(home string) (*Cache, error) {
	if err := localstate.Supported(); err != nil {
		return nil, err
	}
	root, err := localstate.At(home)
	return &Cache{root}, err
}

// Pull brings an image into the cache, or up to date there. progress may be nil.
func (c *Cache) Pull(ctx context.Context, reference string, progress func(provider.Progress)) (Image, error) {
	image, err := c.open(ctx, reference, true, progress)
	if err != nil {
		return Image{}, err
	}
	localstate.Release(image.Hold)
	return describe(image, c.aliases()), nil
}

// List returns the images, the newest first.
func (c *Cache) List() ([]Image, error) {
	ids, err := c.ids()
	aliases := c.aliases()
	images := []Image{}
	for _, id := range ids {
		switch image, err := c.manifest(id); {
		case err == nil:
			images = append(images, describe(image, aliases))
		case !errors.Is(err, fs.ErrNotExist): // one that is being pulled has no manifest yet
			return nil, err
		}
	}
	slices.SortFunc(images, func(a, b Image) int { return b.PulledAt.Compare(a.PulledAt) })
	return images, err
}

// Prune removes the images that no sandbox or snapshot uses, and returns them.
func (c *Cache) Prune() ([]Image, error) {
	ids, err := c.ids()
	aliases := c.aliases()
	removed := []Image{}
	for _, id := range ids {
		held, lockErr := localstate.Seize(filepath.Join(c.root.Images(), id))
		if lockErr != nil {
			continue
		}
		if !localstate.Pinned(held.Name()) {
			if image, err := c.manifest(id); err == nil {
				removed = append(removed, describe(image, aliases))
			}
			err = errors.Join(err, discard(held.Name()))
			for _, a := range aliases {
				if a.ID == id {
					err = errors.Join(err, os.RemoveAll(a.path))
				}
			}
		}
		localstate.Release(held)
	}
	if err != nil {
		return removed, contract.AsError(err)
	}
	return removed, nil
}

// discard takes the manifest first, so that half an image is never taken for a whole one.
func discard(dir string) error {
	if err := os.RemoveAll(filepath.Join(dir, control.ManifestFile)); err != nil {
		return err
	}
	if err := removeOwnedCopies(dir); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

// removeOwnedCopies has abx-server remove the copies that were made for sandboxes with real
// accounts. Their files belong to subordinate ids, which an ordinary user cannot otherwise touch.
func removeOwnedCopies(dir string) error {
	entries, _ := os.ReadDir(dir) // removing the directory reports what is wrong with it
	args := []string{control.SweepArg}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), control.OwnedImagePrefix) {
			args = append(args, filepath.Join(dir, entry.Name()))
		}
	}
	if len(args) == 1 || os.Geteuid() == 0 {
		return nil
	}
	server, err := serverbin.Find(os.Getenv("ABX_SERVER_BINARY"))
	if err != nil {
		return err
	}
	if output, err := exec.Command(server, args...).CombinedOutput(); err != nil {
		return contract.ErrProvider.Errorf("remove %s: %w: %s", dir, err, bytes.TrimSpace(output))
	}
	return nil
}

func (c *Cache) ids() ([]string, error) {
	entries, err := os.ReadDir(c.root.Images())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, contract.AsError(err)
	}
	var ids []string
	for _, entry := range entries {
		if entry.Name() != aliasDir {
			ids = append(ids, entry.Name())
		}
	}
	return ids, nil
}

func (c *Cache) manifest(id string) (*localstate.Image, error) {
	return localstate.ReadJSON[localstate.Image](filepath.Join(c.root.Images(), id, control.ManifestFile))
}

func describe(image *localstate.Image, aliases []alias) Image {
	references := []string{}
	for _, a := range aliases {
		if a.ID == image.ID {
			references = append(references, a.Reference)
		}
	}
	slices.Sort(references)
	return Image{ID: "sha256:" + image.ID, References: references, Labels: image.Labels, SizeBytes: image.SizeBytes, PulledAt: image.PulledAt}
}

const aliasDir = "names"

// alias says which image a reference led to.
type alias struct {
	localstate.Versioned
	Reference string `json:"reference"`
	// Stamp is what the source looked like then. If it differs now, so may the image.
	Stamp string `json:"stamp,omitempty"`
	ID    string `json:"id"`

	path string
}

func (c *Cache) aliasPath(key string) string {
	sum := sha256.Sum256([]byte(key))
	return filepath.Join(c.root.Images(), aliasDir, hex.EncodeToString(sum[:])+".json")
}

// aliases skips what it cannot read: an alias only saves a look-up.
func (c *Cache) aliases() []alias {
	var all []alias
	dir := filepath.Join(c.root.Images(), aliasDir)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if a, err := localstate.ReadJSON[alias](filepath.Join(dir, entry.Name())); err == nil {
			a.path = filepath.Join(dir, entry.Name())
			all = append(all, *a)
		}
	}
	return all
}
