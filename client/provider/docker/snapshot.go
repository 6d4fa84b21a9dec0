package docker

import (
	"cmp"
	"context"
	"encoding/base64"
	"iter"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/image"
	moby "github.com/moby/moby/client"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

const (
	// A snapshot is an image with this name, and its id as the tag. Its id label is its sandbox's.
	snapshotRepository = "localhost/abx-snapshot:"
)

func noSnapshot(id string) error {
	return contract.ErrResourceNotFound.Errorf("there is no snapshot %s:%s", Name, id)
}

// Snapshot commits the container to an image, without its mounts and volumes. Its
// processes stand still meanwhile.
func (p *Provider) Snapshot(ctx context.Context, id string, metadata map[string]string) (provider.Snapshot, error) {
	s, err := p.find(ctx, id)
	if err != nil {
		return provider.Snapshot{}, err
	}
	source, err := containers.ParseRecord(s.record)
	if err != nil {
		return provider.Snapshot{}, err
	}
	record := containers.NewRecord(provider.Spec{Template: source.Template, Image: source.Image, User: source.User, Workdir: source.Workdir, Metadata: metadata})
	snapshot := provider.Snapshot{ID: ids.New(""), SandboxID: id, Metadata: metadata, CreatedAt: record.CreatedAt}
	_, err = p.engine.ContainerCommit(ctx, s.container, moby.ContainerCommitOptions{
		Reference: snapshotRepository + snapshot.ID, NoPause: s.state == container.StatePaused,
		Config: &container.Config{}, // Podman refuses none
		Changes: []string{
			"LABEL " + containers.SnapshotLabel + "=" + base64.RawURLEncoding.EncodeToString([]byte(record.String())),
			"ENV " + tokenEnv + "=none " + control.LaunchEnv + "=" + containers.InjectedSource,
		},
	})
	if err != nil {
		return provider.Snapshot{}, p.explain(ctx, "commit the container", err)
	}
	return snapshot, nil
}

func snapshotRecord(labels map[string]string) (containers.Record, error) {
	decoded, _ := base64.RawURLEncoding.DecodeString(labels[containers.SnapshotLabel]) // what is left does not parse
	return containers.ParseRecord(string(decoded))
}

// Snapshots yields the snapshots.
func (p *Provider) Snapshots(ctx context.Context) iter.Seq2[provider.Snapshot, error] {
	return func(yield func(provider.Snapshot, error) bool) {
		listed, err := p.engine.ImageList(ctx, moby.ImageListOptions{Filters: moby.Filters{}.Add("label", containers.SnapshotLabel)})
		if err != nil {
			yield(provider.Snapshot{}, p.explain(ctx, "list images", err))
		}
		for _, each := range listed.Items {
			for _, tag := range each.RepoTags {
				id, ours := strings.CutPrefix(tag, snapshotRepository)
				record, err := snapshotRecord(each.Labels)
				if ours && !yield(provider.Snapshot{ID: id, SandboxID: each.Labels[containers.IDLabel], Metadata: record.Metadata, CreatedAt: record.CreatedAt}, err) {
					return
				}
			}
		}
	}
}

// DeleteSnapshot removes the image. While a sandbox runs on it, that is contract.ErrConflict.
func (p *Provider) DeleteSnapshot(ctx context.Context, id string) error {
	if !ids.Valid(id) {
		return noSnapshot(id)
	}
	// By force, Podman would remove those sandboxes too.
	_, err := p.engine.ImageRemove(ctx, snapshotRepository+id, moby.ImageRemoveOptions{PruneChildren: true})
	switch {
	case errdefs.IsNotFound(err):
		return noSnapshot(id)
	case errdefs.IsConflict(err):
		return contract.ErrConflict.Errorf("the snapshot %s:%s is in use: %w", Name, id, err).Suggest("Kill the sandboxes that run on it first.")
	}
	return p.explain(ctx, "remove the image", err)
}

// fromSnapshot returns a snapshot's image, and completes the spec with what its sandbox had.
func (p *Provider) fromSnapshot(ctx context.Context, spec *provider.Spec) (image.InspectResponse, error) {
	if !ids.Valid(spec.Snapshot) {
		return image.InspectResponse{}, noSnapshot(spec.Snapshot)
	}
	inspected, err := p.engine.ImageInspect(ctx, snapshotRepository+spec.Snapshot)
	if errdefs.IsNotFound(err) || err == nil && inspected.Config == nil {
		err = noSnapshot(spec.Snapshot)
	}
	if err != nil {
		return image.InspectResponse{}, p.explain(ctx, "inspect the snapshot", err)
	}
	record, err := snapshotRecord(inspected.Config.Labels)
	spec.Template, spec.Image = record.Template, record.Image
	spec.User, spec.Workdir = cmp.Or(spec.User, record.User), cmp.Or(spec.Workdir, record.Workdir)
	return inspected.InspectResponse, err
}
