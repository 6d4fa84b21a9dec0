package supervised

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/controlclient"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/launch"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/contract/controlv1/controlv1connect"
)

// dyingTime bounds how long a sandbox looks alive after its sockets have closed: a killed
// supervisor lets go of its lock last.
const dyingTime = 5 * time.Second

// socketURL stands for whatever a route's Dial leads to.
const socketURL = "http://localhost"

func (p *Provider) supervisor(id string) controlv1connect.SupervisorServiceClient {
	dial := func(ctx context.Context) (net.Conn, error) { return p.dialSupervisor(ctx, id) }
	return controlv1connect.NewSupervisorServiceClient(revivingClient{p, id, controlclient.Client{Route: provider.Route{Dial: dial}}}, socketURL)
}

func supervisorAt(dial func(context.Context) (net.Conn, error)) controlv1connect.SupervisorServiceClient {
	return controlv1connect.NewSupervisorServiceClient(controlclient.Client{Route: provider.Route{Dial: dial}}, socketURL)
}

func (p *Provider) dialSupervisor(ctx context.Context, id string) (net.Conn, error) {
	for began := time.Now(); ; {
		record, err := p.find(ctx, id)
		if err != nil {
			return nil, err
		}
		conn, err := dialSocket(ctx, p.dir(id), control.SupervisorSocket)
		if err == nil || !p.isAsleep(id) || time.Since(began) > reviveTime {
			return conn, err
		}
		if err := p.revive(ctx, id, record); err != nil {
			return nil, err
		}
	}
}

// callError tells a sandbox that ended during a call from one that does not answer.
func (p *Provider) callError(ctx context.Context, id string, err error) error {
	err = controlclient.CallError(ctx, err)
	for began := time.Now(); errors.Is(err, contract.ErrConnection) && time.Since(began) < dyingTime; {
		if _, err := p.find(ctx, id); err != nil {
			return err
		}
		if localstate.Wait(ctx) != nil {
			break
		}
	}
	return err
}

// Kill returns once no process, mount, cgroup or file of the sandbox is left.
func (p *Provider) Kill(ctx context.Context, id string) error {
	conn, err := p.dialSupervisor(ctx, id)
	if err != nil {
		return p.callError(ctx, id, err)
	}
	defer conn.Close()
	supervisor := watchPeer(conn)
	defer supervisor.Close()
	_, err = supervisorAt(func(context.Context) (net.Conn, error) { return conn, nil }).Kill(ctx, &controlv1.KillRequest{})
	if err != nil {
		return p.callError(ctx, id, err)
	}
	defer context.AfterFunc(ctx, func() { supervisor.Close() })()
	awaitExit(supervisor)
	return nil
}

// Pause stops the sandbox's processes. Its lifetime goes on running, unless it pauses at its deadline.
func (p *Provider) Pause(ctx context.Context, id string) error {
	_, err := p.supervisor(id).SetPaused(ctx, &controlv1.SetPausedRequest{Paused: true})
	return p.callError(ctx, id, err)
}

// Resume continues the processes that [Provider.Pause] stopped.
func (p *Provider) Resume(ctx context.Context, id string) error {
	_, err := p.supervisor(id).SetPaused(ctx, &controlv1.SetPausedRequest{})
	return p.callError(ctx, id, err)
}

// SetNetwork replaces the sandbox's rules, and ends the connections that the new ones refuse.
func (p *Provider) SetNetwork(ctx context.Context, id string, network provider.Network) error {
	rules, err := launch.Network(network)
	if err != nil {
		return err
	}
	// A supervisor of an earlier release would ignore these in silence. Its records have no padding.
	if record, err := p.read(id); err == nil && len(record.GetPadding()) == 0 && len(network.HostPorts)+len(network.RequestRules) > 0 {
		return contract.ErrFeatureNotSupported.Errorf("the sandbox was started by an abx-server that has no host ports and no request rules").Suggest("Create it again.")
	}
	_, err = p.supervisor(id).SetNetwork(ctx, &controlv1.SetNetworkRequest{Network: rules})
	return p.callError(ctx, id, err)
}

// Usage measures the sandbox, its server included. Disk space is that of the files it has written.
func (p *Provider) Usage(ctx context.Context, id string) (provider.Usage, error) {
	usage, err := p.supervisor(id).Measure(ctx, &controlv1.MeasureRequest{})
	return provider.Usage{CPUSeconds: usage.GetCpuSeconds(), MemoryBytes: usage.GetMemoryBytes(), DiskBytes: usage.GetDiskBytes()},
		p.callError(ctx, id, err)
}
