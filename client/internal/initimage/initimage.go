// Package initimage makes the image from which a Pod's init container installs abx-server.
package initimage

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/agent-sandbox-go/abx/contract"
)

const serverFile = "abx-server"

// Name is where an image goes.
type Name struct{ tag name.Tag }

// ParseName reads a name. Without a tag, the tag is this release.
func ParseName(text string) (Name, error) {
	tag, err := name.NewTag(text, name.WithDefaultTag(contract.Version))
	if err != nil {
		return Name{}, contract.ErrInvalidArgument.Errorf("%q is not the name of an image: %w", text, err).
			Suggest("Give one such as registry.example.com/team/abx-init.")
	}
	// Parsed again, since a tag prints as it was given.
	tag, err = name.NewTag(tag.Name())
	return Name{tag}, err
}

func (n Name) String() string { return n.tag.Name() }

// Push uploads one image for all the servers, whose paths are given by architecture.
func (n Name) Push(ctx context.Context, servers map[string]string) error {
	index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	for _, arch := range slices.Sorted(maps.Keys(servers)) {
		image, err := build(arch, servers[arch])
		if err != nil {
			return contract.AsError(err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}})
	}
	if err := remote.WriteIndex(n.tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return contract.ErrNetwork.Errorf("push %s: %w", n, err).Suggest("Check the name, and run `docker login` for its registry.")
	}
	return nil
}

// Save writes the image of one server to a file, as `docker save` would.
func (n Name) Save(path, arch, server string) error {
	image, err := build(arch, server)
	if err == nil {
		err = tarball.WriteToFile(path, n.tag, image)
	}
	if err != nil {
		return contract.AsError(err)
	}
	return nil
}

func build(arch, server string) (v1.Image, error) {
	program, err := os.ReadFile(server)
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	if err := archive.WriteHeader(&tar.Header{Name: serverFile, Mode: 0o755, Size: int64(len(program))}); err != nil {
		return nil, err
	}
	if _, err := archive.Write(program); err != nil {
		return nil, err
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil }, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/" + serverFile}, User: "65534:65534"},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}
