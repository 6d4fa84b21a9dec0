package localbuild

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"

	"github.com/agent-sandbox-go/abx/contract"
)

// Push sends the image of a layout to a registry, and returns its reference by digest.
func Push(ctx context.Context, layout, target string, login remote.Option) (string, error) {
	tag, err := name.NewTag(target)
	if err != nil {
		return "", contract.ErrInvalidArgument.Errorf("%q is not a name for an image: %w", target, err)
	}
	image, err := compressed(layout)
	if err != nil {
		return "", contract.ErrTemplateNotFound.Errorf("cannot read the image in %s: %w", layout, err).Suggest("Build the template again.")
	}
	if err := remote.Write(tag, image, remote.WithContext(ctx), login); err != nil {
		return "", contract.ErrProvider.Errorf("push %s: %w", target, err).Suggest("Check the registry's name, and log in with `docker login` or `podman login`.")
	}
	pushed, err := image.Digest()
	return tag.Context().Digest(pushed.String()).String(), err
}

// compressed returns the image of a layout with its layers in gzip, as registries expect them.
func compressed(layout string) (v1.Image, error) {
	var manifest tarball.Manifest
	encoded, err := os.ReadFile(filepath.Join(layout, dockerManifest))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(encoded, &manifest); err != nil || len(manifest) != 1 {
		return nil, errors.New(dockerManifest + " is damaged")
	}
	config, err := os.ReadFile(filepath.Join(layout, manifest[0].Config))
	if err != nil {
		return nil, err
	}
	return partial.UncompressedToImage(savedImage{layout, config})
}

// savedImage keeps the configuration byte for byte, and so the image's id.
type savedImage struct {
	layout string
	config []byte
}

func (i savedImage) RawConfigFile() ([]byte, error)    { return i.config, nil }
func (savedImage) MediaType() (types.MediaType, error) { return types.DockerManifestSchema2, nil }

func (i savedImage) LayerByDiffID(id v1.Hash) (partial.UncompressedLayer, error) {
	return savedLayer{filepath.Join(i.layout, blobName(digest.Digest(id.String()))), id}, nil
}

type savedLayer struct {
	file string
	id   v1.Hash
}

func (l savedLayer) DiffID() (v1.Hash, error)             { return l.id, nil }
func (l savedLayer) Uncompressed() (io.ReadCloser, error) { return os.Open(l.file) }
func (savedLayer) MediaType() (types.MediaType, error)    { return types.DockerLayer, nil }
