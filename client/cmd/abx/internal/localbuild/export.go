package localbuild

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/opencontainers/go-digest"
	specs "github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/agent-sandbox-go/abx/contract"
)

// dockerManifest is the file that `docker load` reads. With it, a tar of a layout is what `docker save` writes.
const dockerManifest = "manifest.json"

// export writes a stage as an OCI layout, and returns the image's id and the layout's directory.
func (s *store) export(built *stage, name string) (digest.Digest, string, error) {
	tag, err := reference.ParseDockerRef(name)
	if err != nil {
		return "", "", contract.ErrInvalidArgument.Errorf("%q is not a name for an image: %w", name, err).Suggest("Give --tag a lower-case NAME:TAG, or only the tag.")
	}
	config, err := json.Marshal(built.image)
	if err != nil {
		return "", "", err
	}
	id := digest.FromBytes(config)
	dir := filepath.Join(s.dir, imagesDir, keyOf(id, tag.String())[:32])
	return id, dir, s.writeLayout(dir, config, built.layers(), tag)
}

// emptyImage returns the layout of an image without files.
func (s *store) emptyImage() (string, error) {
	config, err := json.Marshal(scratch().image)
	if err != nil {
		return "", err
	}
	dir := s.path("empty", "")
	return dir, s.writeLayout(dir, config, nil, nil)
}

// writeLayout leaves a directory that is there already, since its name stands for its content.
func (s *store) writeLayout(dir string, config []byte, layers []digest.Digest, tag reference.Named) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	draftDir, err := os.MkdirTemp(s.path(draftsDir, ""), "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draftDir)
	if err := os.MkdirAll(filepath.Join(draftDir, ocispec.ImageBlobsDir, digest.SHA256.String()), 0o755); err != nil {
		return err
	}
	descriptors := []ocispec.Descriptor{}
	for _, id := range layers {
		inLayout := filepath.Join(draftDir, blobName(id))
		if err := os.Link(s.blobPath(id), inLayout); err != nil && !errors.Is(err, fs.ErrExist) { // two layers may be alike
			return err
		}
		info, err := os.Stat(inLayout)
		if err != nil {
			return err
		}
		descriptors = append(descriptors, ocispec.Descriptor{MediaType: ocispec.MediaTypeImageLayer, Digest: id, Size: info.Size()})
	}
	files, err := describeLayout(config, descriptors, tag)
	if err != nil {
		return err
	}
	for fileName, content := range files {
		if err := s.writeFile(filepath.Join(draftDir, fileName), content); err != nil {
			return err
		}
	}
	if err := os.Rename(draftDir, dir); err != nil && !errors.Is(err, fs.ErrExist) { // another build was first
		return err
	}
	return nil
}

func (s *store) writeFile(name string, content []byte) error {
	d, err := s.newDraft()
	if err != nil {
		return err
	}
	defer d.discard()
	if _, err := d.Write(content); err != nil {
		return err
	}
	return d.moveTo(name)
}

func blobName(id digest.Digest) string {
	return path.Join(ocispec.ImageBlobsDir, id.Algorithm().String(), id.Encoded())
}

// describeLayout returns all the files of a layout but its layers. tag may be nil.
func describeLayout(config []byte, layers []ocispec.Descriptor, tag reference.Named) (map[string][]byte, error) {
	files := map[string][]byte{}
	addBlob := func(mediaType string, content []byte) ocispec.Descriptor {
		id := digest.FromBytes(content)
		files[blobName(id)] = content
		return ocispec.Descriptor{MediaType: mediaType, Digest: id, Size: int64(len(content))}
	}
	version, configBlob := specs.Versioned{SchemaVersion: 2}, addBlob(ocispec.MediaTypeImageConfig, config)
	manifest, err := json.Marshal(ocispec.Manifest{Versioned: version, MediaType: ocispec.MediaTypeImageManifest, Config: configBlob, Layers: layers})
	if err != nil {
		return nil, err
	}
	manifestBlob := addBlob(ocispec.MediaTypeImageManifest, manifest)
	saved := tarball.Descriptor{Config: blobName(configBlob.Digest)}
	for _, l := range layers {
		saved.Layers = append(saved.Layers, blobName(l.Digest))
	}
	if tag != nil {
		saved.RepoTags = []string{reference.FamiliarString(tag)}
		manifestBlob.Annotations = map[string]string{ocispec.AnnotationRefName: tag.String(), "io.containerd.image.name": tag.String()}
	}
	index := ocispec.Index{Versioned: version, MediaType: ocispec.MediaTypeImageIndex, Manifests: []ocispec.Descriptor{manifestBlob}}
	if files[ocispec.ImageIndexFile], err = json.Marshal(index); err != nil {
		return nil, err
	}
	if files[ocispec.ImageLayoutFile], err = json.Marshal(ocispec.ImageLayout{Version: ocispec.ImageLayoutVersion}); err != nil {
		return nil, err
	}
	files[dockerManifest], err = json.Marshal(tarball.Manifest{saved})
	return files, err
}
