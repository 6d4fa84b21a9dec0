package docker

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/image"
	moby "github.com/moby/moby/client"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/internal/poll"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// errTaken says that another create with the same retry key is ahead.
var errTaken = errors.New("the sandbox is being created elsewhere")

// Create starts a sandbox and returns once it is ready. Its lifetime counts from then.
func (p *Provider) Create(ctx context.Context, spec provider.Spec) (handle *provider.Handle, err error) {
	if err := spec.Check(p); err != nil {
		return nil, err
	}
	spec.Lifetime = cmp.Or(spec.Lifetime, provider.DefaultLifetime)
	id := ids.New(spec.RetryKey)
	var sweeping sync.WaitGroup
	defer sweeping.Wait()
	sweeping.Go(func() { _, _ = p.sweep(ctx, "") })

	err = poll.Until(ctx, func() (bool, error) {
		if handle, err = p.join(ctx, id, spec); errors.Is(err, contract.ErrSandboxNotFound) {
			handle, err = p.createAnew(ctx, id, spec)
		}
		if errors.Is(err, errTaken) {
			return false, nil
		}
		return true, err
	})
	return handle, err
}

// join returns the sandbox that an earlier create with the same key has made, and
// finishes that create if need be, since its caller may have died.
func (p *Provider) join(ctx context.Context, id string, spec provider.Spec) (*provider.Handle, error) {
	if spec.RetryKey == "" {
		return nil, notFound(id)
	}
	switch s, err := p.find(ctx, id); {
	case err != nil:
		return nil, err
	case s.ready():
		return p.handle(ctx, s)
	case s.started():
		return p.finish(ctx, s, spec)
	}
	return nil, errTaken
}

func (p *Provider) createAnew(ctx context.Context, id string, spec provider.Spec) (handle *provider.Handle, err error) {
	b, err := p.draw(ctx, id, spec)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, containers.StartTimeout,
		contract.ErrSandboxCreation.Errorf("the sandbox was not ready after %v", containers.StartTimeout))
	defer cancel()
	// The engine finishes a request whose caller has left, and we would not learn what it made.
	uncancelled, stop := context.WithTimeout(context.WithoutCancel(ctx), unstartedLimit)
	defer stop()
	s := sandbox{id: id, gateway: b.gateway.Name, record: b.container.Config.Labels[containers.RecordLabel]}
	defer func() {
		if err != nil {
			_ = p.removeSandbox(context.WithoutCancel(ctx), s) // or a sweep does
		}
	}()
	if s.gateway != "" {
		if err := p.startGateway(ctx, uncancelled, b); err != nil {
			return nil, err
		}
	}
	created, err := p.engine.ContainerCreate(uncancelled, b.container)
	if errdefs.IsConflict(err) || err != nil && strings.Contains(err.Error(), "already in use") { // Podman's status is 500
		return nil, errTaken
	} else if err != nil {
		return nil, p.explain(ctx, "create the container", err)
	}
	s.container = created.ID
	if err := p.verify(ctx, s, spec); err != nil {
		return nil, err
	}
	return p.start(ctx, s, b, spec)
}

// source returns the image that a spec names, and completes the spec from it.
func (p *Provider) source(ctx context.Context, spec *provider.Spec) (from image.InspectResponse, err error) {
	if spec.Snapshot != "" {
		return p.fromSnapshot(ctx, spec)
	}
	if spec.Image, err = containers.ImageOf(*spec); err != nil {
		return from, err
	}
	if from, err = p.image(ctx, spec.Image, spec.Progress); err != nil {
		return from, err
	}
	return from, adopt(spec, from)
}

// verify looks at a new container before it runs.
func (p *Provider) verify(ctx context.Context, s sandbox, spec provider.Spec) error {
	// A ready sandbox has given up the name that kept rivals out.
	if spec.RetryKey != "" {
		if first, err := p.find(ctx, s.id); err != nil || first.container != s.container {
			return cmp.Or(err, errTaken)
		}
	}
	if p.options.Runtime == "" && spec.GPU == "" {
		return nil
	}
	inspected, err := p.inspect(ctx, s)
	if err == nil && spec.GPU != "" && len(inspected.HostConfig.DeviceRequests) == 0 {
		return contract.ErrFeatureNotSupported.Errorf("the engine ignored the request for GPUs").Suggest("Use Docker, with the vendor's container toolkit.")
	}
	if err == nil && p.options.Runtime != "" && inspected.HostConfig.Runtime != p.options.Runtime {
		return contract.ErrFeatureNotSupported.Errorf("the engine ignored the runtime %q", p.options.Runtime).
			Suggest("Podman takes its runtime from containers.conf: set it there, and leave this setting out.")
	}
	return err
}

// start runs the server, and says in its own words why it ended, if it does.
func (p *Provider) start(ctx context.Context, s sandbox, b blueprint, spec provider.Spec) (*provider.Handle, error) {
	attached, err := p.run(ctx, s.container, b.server, b.launch)
	if err != nil {
		return nil, err
	}
	defer attached.Close()
	ctx, ended := context.WithCancelCause(ctx)
	defer ended(nil)
	go func() {
		var log containers.LogTail
		_, _ = stdcopy.StdCopy(&log, &log, attached.Reader)
		ended(log.StartError())
	}()
	handle, err := p.finish(ctx, s, spec)
	if errors.Is(err, contract.ErrSandboxNotFound) {
		<-ctx.Done()
		err = contract.AsError(context.Cause(ctx))
	}
	return handle, err
}

// run starts a new container, and returns its output. Its log would go with it when it ends.
func (p *Provider) run(ctx context.Context, name, serverPath string, description []byte) (*moby.HijackedResponse, error) {
	if err := p.inject(ctx, name, serverPath, description); err != nil {
		return nil, p.explain(ctx, "copy the server into the container", err)
	}
	attached, err := p.engine.ContainerAttach(ctx, name, moby.ContainerAttachOptions{Stream: true, Stdout: true, Stderr: true})
	if err != nil {
		return nil, p.explain(ctx, "attach to the container", err)
	}
	if _, err := p.engine.ContainerStart(ctx, name, moby.ContainerStartOptions{}); err != nil {
		attached.Close()
		return nil, p.explain(ctx, "start the container", err)
	}
	return &attached.HijackedResponse, nil
}

// finish waits until the server is ready, and begins the lifetime.
func (p *Provider) finish(ctx context.Context, s sandbox, spec provider.Spec) (*provider.Handle, error) {
	handle, err := p.handle(ctx, s)
	if err == nil {
		err = controlOf(handle).Await(ctx)
	}
	if err != nil {
		return nil, p.explain(ctx, "start the server", err)
	}
	earliestEnd := time.Now().Add(spec.Lifetime)
	err = p.setLifetime(ctx, s, handle, spec.Lifetime)
	hasEnded := errors.Is(err, contract.ErrSandboxNotFound) || errors.Is(context.Cause(ctx), contract.ErrSandboxCreation)
	switch {
	case err == nil:
	case hasEnded && time.Now().After(earliestEnd):
		// On a slow engine a short lifetime can be over before its answer comes. The start did not fail.
		handle.Info.State, handle.Info.Deadline = provider.StateRunning, earliestEnd.UTC()
	default:
		return nil, p.explain(ctx, "start the server", err)
	}
	return handle, nil
}

// inject copies in the server and its description. Unlike a mount, that works with an
// engine on another machine or in a VM.
func (p *Provider) inject(ctx context.Context, name, serverPath string, description []byte) error {
	server, err := os.Open(serverPath)
	if err != nil {
		return err
	}
	defer server.Close()
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(pack(tar.NewWriter(writer), server, description)) }()
	_, err = p.engine.CopyToContainer(ctx, name, moby.CopyToContainerOptions{DestinationPath: "/", Content: reader, AllowOverwriteDirWithFile: true})
	return err
}

func pack(archive *tar.Writer, server *os.File, description []byte) error {
	info, err := server.Stat()
	if err != nil {
		return err
	}
	for _, entry := range []struct {
		header  tar.Header
		content io.Reader
	}{
		{tar.Header{Typeflag: tar.TypeDir, Name: control.InjectedDir + "/", Mode: 0o755}, nil},
		{tar.Header{Name: control.InjectedServer, Mode: 0o755, Size: info.Size()}, server},
		{tar.Header{Typeflag: tar.TypeSymlink, Name: control.InjectedAlias, Linkname: path.Base(control.InjectedServer), Mode: 0o777}, nil},
		{tar.Header{Name: control.InjectedLaunch, Mode: 0o600, Size: int64(len(description))}, bytes.NewReader(description)},
	} {
		entry.header.Name = strings.TrimPrefix(entry.header.Name, "/")
		if err = archive.WriteHeader(&entry.header); err == nil && entry.content != nil {
			_, err = io.Copy(archive, entry.content)
		}
		if err != nil {
			return err
		}
	}
	return archive.Close()
}
