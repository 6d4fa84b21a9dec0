package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
	"github.com/agent-sandbox-go/abx/contract"
)

// In the registry a snapshot is an OCI artifact with its id as the tag. Its one layer is the
// archive, and an annotation holds a [snapshot] in JSON. The media types carry the version.
const (
	snapshotType types.MediaType = "application/vnd.abx.snapshot.config.v1+json"
	archiveType  types.MediaType = "application/vnd.abx.snapshot.files.v1.tar+gzip"
)

type snapshot struct {
	ID        string            `json:"id"`
	SandboxID string            `json:"sandbox_id"`
	Record    containers.Record `json:"record"`
	// ImageID is what the kubelet has said of the image that the files were changed on.
	ImageID string `json:"image_id"`
	// Accounts says that the server ran as root though no user was named.
	Accounts bool `json:"accounts,omitempty"`

	manifest, archive v1.Hash
}

func (s *snapshot) public() provider.Snapshot {
	return provider.Snapshot{ID: s.ID, SandboxID: s.SandboxID, Metadata: s.Record.Metadata, CreatedAt: s.Record.CreatedAt}
}

// registry keeps snapshots in one repository.
type registry struct {
	repository name.Repository

	mu sync.Mutex
	// listed spares a listing one request for each snapshot, since none ever changes.
	listed map[string]*snapshot
}

func newRegistry(repository string) (*registry, error) {
	parsed, err := name.NewRepository(repository, name.StrictValidation)
	if err != nil {
		return nil, contract.ErrConfig.Errorf("%q is not the name of a repository: %w", repository, err).
			Suggest("Give one with its registry and no tag, such as registry.example.com/team/snapshots.")
	}
	return &registry{repository: parsed}, nil
}

func withLogin(ctx context.Context) []remote.Option {
	return []remote.Option{remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)}
}

func (r *registry) put(ctx context.Context, s *snapshot, archivePath string) error {
	archive, err := newFileLayer(archivePath)
	if err != nil {
		return contract.AsError(err)
	}
	encoded, err := json.Marshal(s)
	if err != nil {
		return contract.AsError(err)
	}
	var blobs []v1.Descriptor
	for _, blob := range []v1.Layer{static.NewLayer([]byte("{}"), snapshotType), archive} {
		described, err := partial.Descriptor(blob)
		if err == nil {
			err = remote.WriteLayer(r.repository, blob, withLogin(ctx)...)
		}
		if err != nil {
			return r.explain(ctx, "upload the snapshot", err)
		}
		blobs = append(blobs, *described)
	}
	err = remote.Put(r.repository.Tag(s.ID), rawManifest{v1.Manifest{
		SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: blobs[0], Layers: blobs[1:],
		Annotations: map[string]string{containers.SnapshotLabel: string(encoded)},
	}}, withLogin(ctx)...)
	return r.explain(ctx, "upload the snapshot", err)
}

// get takes anything else in the repository for missing.
func (r *registry) get(ctx context.Context, id string) (*snapshot, error) {
	missing := contract.ErrResourceNotFound.Errorf("there is no snapshot %s:%s", Name, id)
	if !ids.Valid(id) {
		return nil, missing
	}
	found, err := remote.Get(r.repository.Tag(id), withLogin(ctx)...)
	if isMissing(err) {
		return nil, missing
	} else if err != nil {
		return nil, r.explain(ctx, "read the snapshot", err)
	}
	var manifest v1.Manifest
	s := &snapshot{manifest: found.Digest}
	if json.Unmarshal(found.Manifest, &manifest) != nil || manifest.Config.MediaType != snapshotType || len(manifest.Layers) != 1 ||
		json.Unmarshal([]byte(manifest.Annotations[containers.SnapshotLabel]), s) != nil || s.ID != id {
		return nil, missing
	}
	s.archive = manifest.Layers[0].Digest
	return s, nil
}

func (r *registry) open(ctx context.Context, s *snapshot) (archive io.ReadCloser, err error) {
	layer, err := remote.Layer(r.repository.Digest(s.archive.String()), withLogin(ctx)...)
	if err == nil {
		archive, err = layer.Compressed()
	}
	return archive, r.explain(ctx, "download the snapshot", err)
}

func (r *registry) list(ctx context.Context) (all []*snapshot, err error) {
	tags, err := remote.List(r.repository, withLogin(ctx)...)
	if err != nil && !isMissing(err) { // a repository comes into being with its first push
		return nil, r.explain(ctx, "list snapshots", err)
	}
	r.mu.Lock()
	before, now := r.listed, map[string]*snapshot{}
	r.mu.Unlock()
	for _, id := range tags {
		s := before[id]
		if s == nil {
			if s, err = r.get(ctx, id); errors.Is(err, contract.ErrResourceNotFound) {
				continue
			} else if err != nil {
				return nil, err
			}
		}
		all, now[id] = append(all, s), s
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listed = now
	return all, nil
}

func (r *registry) delete(ctx context.Context, id string) error {
	s, err := r.get(ctx, id)
	if err != nil {
		return err
	}
	// Some registries refuse to delete a tag, and others a manifest that still has one.
	_ = remote.Delete(r.repository.Tag(id), withLogin(ctx)...)
	if err := remote.Delete(r.repository.Digest(s.manifest.String()), withLogin(ctx)...); !isMissing(err) {
		return r.explain(ctx, "delete the snapshot", err)
	}
	return nil
}

func isMissing(err error) bool {
	refusal, refused := errors.AsType[*transport.Error](err)
	return refused && refusal.StatusCode == http.StatusNotFound
}

func (r *registry) explain(ctx context.Context, doing string, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return contract.AsError(context.Cause(ctx))
	}
	return contract.ErrProvider.Errorf("%s in %s: %w", doing, r.repository, err).
		Suggest("Run `docker login` for its registry, with an account that may push, pull and delete there.")
}

type rawManifest struct{ manifest v1.Manifest }

func (m rawManifest) RawManifest() ([]byte, error)        { return json.Marshal(m.manifest) }
func (m rawManifest) MediaType() (types.MediaType, error) { return m.manifest.MediaType, nil }

// fileLayer is a file as it is. The library's own would unpack it, and it comes from a sandbox.
type fileLayer struct {
	path   string
	digest v1.Hash
	size   int64
}

func newFileLayer(path string) (v1.Layer, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	layer := fileLayer{path: path}
	if layer.digest, layer.size, err = v1.SHA256(file); err != nil {
		return nil, err
	}
	return partial.CompressedToLayer(layer)
}

func (l fileLayer) Digest() (v1.Hash, error)            { return l.digest, nil }
func (l fileLayer) Size() (int64, error)                { return l.size, nil }
func (l fileLayer) MediaType() (types.MediaType, error) { return archiveType, nil }
func (l fileLayer) Compressed() (io.ReadCloser, error)  { return os.Open(l.path) }
