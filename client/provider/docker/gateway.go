package docker

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	moby "github.com/moby/moby/client"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

const (
	// A gateway's name is this, its sandbox's id, and a random part. It has its sandbox's id label too.
	gatewayPrefix = "abx-gateway-"
	// gatewayImage has no file. A sandbox's own image could have anything in the place of /etc.
	gatewayImage     = "localhost/abx-gateway:empty"
	gatewayProcesses = 512
)

// SetNetwork replaces the sandbox's rules, and ends the connections that the new ones refuse.
// For a sandbox without a gateway that is contract.ErrFeatureNotSupported: see [Options].
func (p *Provider) SetNetwork(ctx context.Context, id string, network provider.Network) error {
	s, err := p.find(ctx, id)
	if err != nil {
		return err
	}
	if s.gateway == "" {
		return containers.NoGateway(Name)
	}
	err = containers.SetNetwork(ctx, network, func() (net.Conn, error) { return p.exec(ctx, s.gateway, control.SetNetworkArg) })
	return p.explain(ctx, "change the network", err)
}

// drawGateway moves a blueprint's network to a second container.
func (p *Provider) drawGateway(b *blueprint, id string, spec provider.Spec) (err error) {
	if p.options.Runtime != "" {
		return contract.ErrFeatureNotSupported.Errorf("egress rules and secrets cannot be enforced under the runtime %q, whose network may bypass the kernel's", p.options.Runtime).
			Suggest("Leave them out, or leave out " + Name + ".runtime.")
	}
	if b.gatewayLaunch, err = containers.DescribeGateway(spec, true); err != nil {
		return err
	}
	host, config := b.container.HostConfig, b.container.Config
	b.gateway = moby.ContainerCreateOptions{
		Name: gatewayPrefix + id + "-" + ids.New(""),
		Config: &container.Config{
			Image: gatewayImage, Entrypoint: []string{control.InjectedServer}, Cmd: []string{control.GatewayArg, control.InjectedLaunch},
			User: "0:0", Labels: map[string]string{containers.IDLabel: id}, ExposedPorts: config.ExposedPorts,
		},
		HostConfig: &container.HostConfig{
			AutoRemove: true, Init: new(false), NetworkMode: host.NetworkMode, PortBindings: host.PortBindings,
			SecurityOpt: host.SecurityOpt, CapDrop: host.CapDrop, CapAdd: containers.GatewayCapabilities(),
			Resources: container.Resources{Memory: containers.GatewayMemoryMiB << 20, PidsLimit: new(int64(gatewayProcesses))},
		},
	}
	host.NetworkMode, host.PortBindings = container.NetworkMode("container:"+b.gateway.Name), nil
	config.ExposedPorts, config.Labels[containers.GatewayLabel] = nil, b.gateway.Name
	return nil
}

// startGateway returns once the network is guarded. The caller removes the gateway if it fails.
func (p *Provider) startGateway(ctx, uncancelled context.Context, b blueprint) error {
	_, err := p.engine.ContainerCreate(uncancelled, b.gateway)
	if errdefs.IsNotFound(err) {
		if err = p.importGatewayImage(ctx); err == nil {
			_, err = p.engine.ContainerCreate(uncancelled, b.gateway)
		}
	}
	if err != nil {
		return p.explain(ctx, "create the gateway", err)
	}
	attached, err := p.run(ctx, b.gateway.Name, b.server, b.gatewayLaunch)
	if err != nil {
		return err
	}
	defer attached.Close()
	defer context.AfterFunc(ctx, attached.Close)()
	var log gatewayLog
	_, _ = stdcopy.StdCopy(&log, &log, attached.Reader) // the log says why it ended
	if log.Outcome().GetReady() {
		return nil
	}
	return p.explain(ctx, "start the gateway", log.StartError())
}

// gatewayLog ends the copying once the gateway has said how its start went.
type gatewayLog struct{ containers.LogTail }

func (l *gatewayLog) Write(p []byte) (int, error) {
	n, err := l.LogTail.Write(p)
	if l.Outcome() != nil {
		err = io.EOF
	}
	return n, err
}

func (p *Provider) importGatewayImage(ctx context.Context) error {
	emptyTar := bytes.NewReader(make([]byte, 1024))
	answer, err := p.engine.ImageImport(ctx, moby.ImageImportSource{Source: emptyTar, SourceName: "-"}, gatewayImage, moby.ImageImportOptions{})
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, answer) // a failure that it reports shows at the next create
	return errors.Join(err, answer.Close())
}

func isGateway(name string) bool {
	return strings.HasPrefix(strings.TrimPrefix(name, "/"), gatewayPrefix)
}

// isStrayGateway reports whether a container is a gateway that will not remove itself. One that runs ends with its sandbox.
func isStrayGateway(c container.Summary) bool {
	hasEnded := c.State == container.StateExited || c.State == "stopped" // Podman's word
	return len(c.Names) > 0 && isGateway(c.Names[0]) && c.State != container.StateRunning &&
		(hasEnded || time.Since(time.Unix(c.Created, 0)) > unstartedLimit)
}
