package docker

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/moby/moby/api/types/image"

	"github.com/agent-sandbox-go/abx/contract"
)

// layoutOf returns the directory in oci:DIR, as the local builder's images are named. A path that
// is not absolute would be a tag of the image "oci".
func layoutOf(reference string) (dir string, isLayout bool) {
	dir, isLayout = strings.CutPrefix(reference, "oci:")
	return dir, isLayout && filepath.IsAbs(dir)
}

// fromLayout returns what the engine knows of a layout's image, which it first loads if it has to.
func (p *Provider) fromLayout(ctx context.Context, dir string) (image.InspectResponse, error) {
	ids, err := idsIn(dir)
	if err != nil {
		return image.InspectResponse{}, contract.ErrTemplateNotFound.Errorf("there is no image at %s: %w", dir, err).Suggest("Build the template again.")
	}
	found, err := p.inspectAny(ctx, ids)
	if errdefs.IsNotFound(err) {
		var answer []byte
		if answer, err = p.load(ctx, dir); err != nil {
			return found, p.explain(ctx, "load the image in "+dir, err)
		}
		// An engine reports a failure in the body of its answer.
		if found, err = p.inspectAny(ctx, ids); errdefs.IsNotFound(err) {
			return found, contract.ErrProvider.Errorf("the engine did not load the image in %s: %s", dir, answer)
		}
	}
	return found, p.explain(ctx, "inspect the image in "+dir, err)
}

// idsIn returns the digests of the image's configuration and of its manifest. Which of them is
// its id depends on the engine's image store.
func idsIn(dir string) ([]string, error) {
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return nil, err
	}
	listed, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	if len(listed.Manifests) != 1 {
		return nil, errors.New("the layout must have one image")
	}
	only, err := index.Image(listed.Manifests[0].Digest)
	if err != nil {
		return nil, err
	}
	config, err := only.ConfigName()
	return []string{config.String(), listed.Manifests[0].Digest.String()}, err
}

func (p *Provider) inspectAny(ctx context.Context, ids []string) (image.InspectResponse, error) {
	found, err := p.engine.ImageInspect(ctx, ids[0])
	if errdefs.IsNotFound(err) && len(ids) > 1 {
		return p.inspectAny(ctx, ids[1:])
	}
	return found.InspectResponse, err
}

func (p *Provider) load(ctx context.Context, dir string) (answer []byte, err error) {
	content, writer := io.Pipe()
	defer content.Close()
	go func() {
		archive := tar.NewWriter(writer)
		err := archive.AddFS(os.DirFS(dir))
		if err == nil {
			err = archive.Close()
		}
		writer.CloseWithError(err)
	}()
	loading, err := p.engine.ImageLoad(ctx, content)
	if err != nil {
		return nil, err
	}
	defer loading.Close()
	return io.ReadAll(loading)
}
