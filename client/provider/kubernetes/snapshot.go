package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// Kubernetes cannot save a container. So a process in the Pod packs what differs from the image, and
// the provider keeps that in a registry, and sends it into each Pod that starts from it.

const maxSnapshotBytes = 10 << 30

func (p *Provider) checkSnapshots() error {
	if p.registry != nil {
		return nil
	}
	return contract.ErrFeatureNotSupported.Errorf("the %s provider has nowhere to keep snapshots", Name).
		Suggest("Name a repository of a registry in " + Name + ".snapshot_repository.")
}

// Snapshot saves the files that differ from the image. The sandbox's processes run on meanwhile.
func (p *Provider) Snapshot(ctx context.Context, id string, metadata map[string]string) (provider.Snapshot, error) {
	if err := p.checkSnapshots(); err != nil {
		return provider.Snapshot{}, err
	}
	s, err := p.find(ctx, id)
	if err != nil {
		return provider.Snapshot{}, err
	}
	if !slices.Contains(s.Spec.Containers[0].Args, control.TrackArg) {
		return provider.Snapshot{}, contract.ErrFeatureNotSupported.Errorf("the sandbox was created without %s.snapshot_repository", Name).Suggest("Create it again.")
	}
	source, err := containers.ParseRecord(s.Annotations[containers.RecordLabel])
	if err != nil {
		return provider.Snapshot{}, err
	}
	saved := &snapshot{
		ID: ids.New(""), SandboxID: id, ImageID: s.imageID(), Accounts: s.has(userContainer),
		Record: containers.NewRecord(provider.Spec{Template: source.Template, Image: source.Image, User: source.User, Workdir: source.Workdir, Metadata: metadata}),
	}
	// A registry wants the digest first, and nothing must reach it of a save that fails.
	spool, err := os.CreateTemp("", "abx-snapshot")
	if err != nil {
		return provider.Snapshot{}, contract.AsError(err).Suggest("Name a writable directory in TMPDIR.")
	}
	defer os.Remove(spool.Name())
	defer spool.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if err := p.runInSandbox(ctx, s, control.SaveArg, nil, &boundedFile{file: spool, fail: cancel}); err != nil {
		return provider.Snapshot{}, p.explain(ctx, "save the sandbox's files", err)
	}
	if err := context.Cause(ctx); err != nil {
		return provider.Snapshot{}, contract.AsError(err)
	}
	return saved.public(), p.registry.put(ctx, saved, spool.Name())
}

// boundedFile reports a failure itself, since client-go only logs those of a writer.
type boundedFile struct {
	file    *os.File
	written int64
	fail    context.CancelCauseFunc
}

func (b *boundedFile) Write(p []byte) (int, error) {
	n, err := b.file.Write(p)
	if b.written += int64(n); b.written > maxSnapshotBytes {
		err = contract.ErrFileSizeLimit.Errorf("the sandbox's changes are more than %d GiB when packed", maxSnapshotBytes>>30).Suggest("Put them into an image.")
	}
	if err != nil {
		b.fail(err)
	}
	return n, err
}

// Snapshots yields the snapshots.
func (p *Provider) Snapshots(ctx context.Context) iter.Seq2[provider.Snapshot, error] {
	return func(yield func(provider.Snapshot, error) bool) {
		var all []*snapshot
		err := p.checkSnapshots()
		if err == nil {
			all, err = p.registry.list(ctx)
		}
		if err != nil {
			yield(provider.Snapshot{}, err)
		}
		for _, saved := range all {
			if !yield(saved.public(), nil) {
				return
			}
		}
	}
}

// DeleteSnapshot removes it from the registry. Sandboxes that have started from it keep their files.
func (p *Provider) DeleteSnapshot(ctx context.Context, id string) error {
	if err := p.checkSnapshots(); err != nil {
		return err
	}
	return p.registry.delete(ctx, id)
}

// fromSnapshot completes a spec with what its snapshot's sandbox had. It returns nil if it names none.
func (p *Provider) fromSnapshot(ctx context.Context, spec *provider.Spec) (*snapshot, error) {
	if spec.Snapshot == "" {
		return nil, nil
	}
	if err := p.checkSnapshots(); err != nil {
		return nil, err
	}
	saved, err := p.registry.get(ctx, spec.Snapshot)
	if err != nil {
		return nil, err
	}
	record := saved.Record
	spec.Template, spec.Image, spec.Accounts = record.Template, record.Image, spec.Accounts || saved.Accounts
	spec.User, spec.Workdir = cmp.Or(spec.User, record.User), cmp.Or(spec.Workdir, record.Workdir)
	return saved, nil
}

// image names the snapshot's image by its digest, so that a tag which moves does not matter.
// An image that was put on the node by hand has no digest to be pulled by.
func (s *snapshot) image() string {
	named, namedErr := name.ParseReference(s.Record.Image)
	if pinned, err := name.NewDigest(s.ImageID); err == nil && namedErr == nil && pinned.Context() == named.Context() {
		return s.ImageID
	}
	return s.Record.Image
}

func (s sandbox) imageID() string {
	for _, status := range s.Status.ContainerStatuses {
		if status.Name == serverContainer {
			return strings.TrimPrefix(status.ImageID, "docker-pullable://")
		}
	}
	return ""
}

// restore sends a snapshot's files into a running Pod, whose server waits for them.
func (p *Provider) restore(ctx context.Context, s sandbox, from *snapshot) error {
	if from.image() != from.ImageID && s.imageID() != from.ImageID {
		return contract.ErrConflict.Errorf("the image %s is no longer the one that the snapshot was taken on", from.Record.Image).Suggest("Take the snapshot again.")
	}
	archive, err := p.registry.open(ctx, from)
	if err != nil {
		return err
	}
	defer archive.Close()
	return p.explain(ctx, "restore the snapshot", p.runInSandbox(ctx, s, control.RestoreArg, archive, io.Discard))
}

// runInSandbox runs one stage of the server to its end.
func (p *Provider) runInSandbox(ctx context.Context, s sandbox, stage string, stdin io.Reader, stdout io.Writer) error {
	request := p.execRequest(s, serverContainer, control.InjectedServer, stage).Param("stderr", "true")
	if stdin != nil {
		request.Param("stdin", "true")
	}
	executor, err := remotecommand.NewWebSocketExecutor(p.api.config, http.MethodGet, request.URL().String())
	if err != nil {
		return err
	}
	var log containers.LogTail
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: &log})
	if exit, exited := errors.AsType[exec.CodeExitError](err); exited {
		return contract.ErrProvider.Errorf("the sandbox's files could not be copied (status %d): %s", exit.Code, log.String()).
			Suggest("Mend what it names. If it names nothing, check the memory limit.")
	}
	return upgradeError("run a process in the Pod", err)
}
