package docker

import (
	"context"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/network"
	moby "github.com/moby/moby/client"

	"github.com/agent-sandbox-go/abx/client/internal/resources"
	"github.com/agent-sandbox-go/abx/client/internal/serverbin"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

const maxMounts = 128

// blueprint is all that a sandbox is started from.
type blueprint struct {
	container moby.ContainerCreateOptions
	// server is the path of abx-server, and launch its description.
	server string
	launch []byte
	// gateway has no name if the sandbox has none.
	gateway       moby.ContainerCreateOptions
	gatewayLaunch []byte
}

// draw checks a spec, gets its image, and describes its container.
func (p *Provider) draw(ctx context.Context, id string, spec provider.Spec) (b blueprint, err error) {
	hasGateway := p.options.Gateway || containers.NeedsGateway(spec)
	host, err := p.hostConfig(ctx, spec, hasGateway)
	if err != nil {
		return b, err
	}
	gpus, err := gpuRequests(spec.GPU)
	if err != nil {
		return b, err
	}
	asked := spec.Resources
	from, err := p.source(ctx, &spec)
	if err == nil && spec.Resources != asked { // the image's template has limits
		host.Resources, err = p.resources(ctx, spec.Resources)
	}
	if err != nil {
		return b, err
	}
	host.DeviceRequests = gpus
	if b.server, err = serverbin.FindFor(p.options.ServerBinary, p.options.Home, from.Architecture); err != nil {
		return b, err
	}
	var token string
	if b.launch, token, err = containers.Describe(spec, containers.StartTimeout, hasGateway); err != nil {
		return b, err
	}
	b.container = moby.ContainerCreateOptions{Name: sandbox{id: id}.name(), HostConfig: host, Config: &container.Config{
		Image: from.ID, Entrypoint: []string{control.InjectedServer}, Cmd: []string{"serve"},
		// The server is root so that a command can be any user. By default it is the image's.
		User:        "0:0",
		Env:         []string{control.LaunchEnv + "=" + containers.InjectedSource, tokenEnv + "=" + token},
		Labels:      map[string]string{containers.IDLabel: id, containers.RecordLabel: containers.NewRecord(spec).String()},
		Healthcheck: &container.HealthConfig{Test: []string{"NONE"}}, // it would check what is not running
	}}
	if host.PortBindings != nil {
		b.container.Config.ExposedPorts = network.PortSet{serverPort(): {}}
	}
	if hasGateway {
		err = p.drawGateway(&b, id, spec)
	}
	return b, err
}

func (p *Provider) hostConfig(ctx context.Context, spec provider.Spec, hasGateway bool) (host *container.HostConfig, err error) {
	host = &container.HostConfig{
		AutoRemove: true, Init: new(false), Runtime: p.options.Runtime, NetworkMode: container.NetworkMode(p.options.Network),
		SecurityOpt: []string{"no-new-privileges"}, CapDrop: []string{"ALL"}, CapAdd: containers.Capabilities(),
	}
	if host.NetworkMode.IsHost() || host.NetworkMode.IsContainer() {
		return nil, contract.ErrConfig.Errorf("a sandbox cannot share the network %q", p.options.Network).Suggest("Name a bridge network, or none.")
	}
	if spec.Network.Off && !hasGateway {
		host.NetworkMode = network.NetworkNone
	} else if !p.relays() {
		host.PortBindings = network.PortMap{serverPort(): {{HostIP: netip.AddrFrom4([4]byte{127, 0, 0, 1})}}}
	}
	if host.Mounts, err = p.mounts(spec.Mounts); err != nil {
		return nil, err
	}
	host.Resources, err = p.resources(ctx, spec.Resources)
	return host, err
}

func (p *Provider) resources(ctx context.Context, r provider.Resources) (limits container.Resources, err error) {
	if err := resources.Check(r); err != nil || r == (provider.Resources{}) {
		return limits, err
	}
	if r.DiskMiB != 0 {
		return limits, contract.ErrFeatureNotSupported.Errorf("the %s provider cannot limit disk space", Name).Suggest("Leave it out.")
	}
	// An engine drops the limits that it cannot enforce, with no more than a warning.
	engine, err := p.engine.Info(ctx, moby.InfoOptions{})
	if err != nil {
		return limits, p.explain(ctx, "ask what the engine can limit", err)
	}
	if can := engine.Info; r.CPUs != 0 && !can.CPUCfsQuota || r.MemoryMiB != 0 && !can.MemoryLimit || r.Processes != 0 && !can.PidsLimit {
		return limits, contract.ErrFeatureNotSupported.Errorf("the engine cannot enforce these limits: CPU %t, memory %t, processes %t", can.CPUCfsQuota, can.MemoryLimit, can.PidsLimit).
			Suggest("Leave them out. A rootless engine needs cgroup v2, with the controllers delegated to its user.")
	}
	// Docker refuses more CPUs than it has, which is no limit at all.
	cpus := min(r.CPUs, float64(engine.Info.NCPU))
	limits = container.Resources{NanoCPUs: int64(cpus * 1e9), Memory: r.MemoryMiB << 20, MemorySwap: r.MemoryMiB << 20}
	if r.Processes != 0 {
		limits.PidsLimit = &r.Processes
	}
	return limits, nil
}

func (p *Provider) mounts(mounts []provider.Mount) ([]mount.Mount, error) {
	if len(mounts) > maxMounts {
		return nil, contract.ErrInvalidArgument.Errorf("there are %d mounts, and the limit is %d", len(mounts), maxMounts)
	}
	if len(mounts) > 0 && !p.isLocal() {
		return nil, contract.ErrFeatureNotSupported.Errorf("the engine at %s cannot mount this machine's directories", p.host).
			Suggest("Upload the files instead.")
	}
	var all []mount.Mount
	for _, m := range mounts {
		target := path.Clean(m.Target)
		if m.Source == "" || !path.IsAbs(target) || target == "/" || strings.HasPrefix(target+"/", control.InjectedDir+"/") {
			return nil, contract.ErrInvalidArgument.Errorf("cannot mount %q at %q", m.Source, m.Target).
				Suggest("Give a host directory, and an absolute path other than / and " + control.InjectedDir + ".")
		}
		source, err := filepath.Abs(m.Source)
		if err == nil {
			_, err = os.Stat(source) // Podman would make it
		}
		if err != nil {
			return nil, contract.AsError(err).Suggest("Mount a directory that exists on the host.")
		}
		// What is mounted beneath a read-only directory would stay writable, so it is left out.
		all = append(all, mount.Mount{
			Type: mount.TypeBind, Source: source, Target: target, ReadOnly: !m.Writable, BindOptions: &mount.BindOptions{NonRecursive: !m.Writable},
		})
	}
	return all, nil
}
