package docker

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	moby "github.com/moby/moby/client"

	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// tokenEnv keeps the token where only the engine's users find it. A label would go into
// events and metrics, and the server hides variables with this prefix from commands.
const tokenEnv = "ABX_SERVER_LAUNCH_TOKEN"

func serverPort() network.Port { return network.MustParsePort(strconv.Itoa(control.InjectedPort)) }

// isLocal reports whether the engine shares this machine's files and loopback.
func (p *Provider) isLocal() bool {
	scheme, _, _ := strings.Cut(p.host, ":")
	return scheme == "unix" || scheme == "npipe"
}

func (p *Provider) relays() bool { return p.options.Relay || !p.isLocal() }

func (p *Provider) inspect(ctx context.Context, s sandbox) (container.InspectResponse, error) {
	inspected, err := p.engine.ContainerInspect(ctx, s.container, moby.ContainerInspectOptions{})
	if errdefs.IsNotFound(err) {
		err = notFound(s.id)
	}
	return inspected.Container, p.explain(ctx, "inspect the container", err)
}

func (p *Provider) handle(ctx context.Context, s sandbox) (*provider.Handle, error) {
	inspected, err := p.inspect(ctx, s)
	if err != nil {
		return nil, err
	}
	handle := &provider.Handle{Server: provider.Route{
		URL: "http://localhost", Dial: func(ctx context.Context) (net.Conn, error) { return p.dial(ctx, s) },
	}}
	for _, entry := range inspected.Config.Env {
		if token, found := strings.CutPrefix(entry, tokenEnv+"="); found {
			handle.Token = token
		}
	}
	handle.Info, err = s.info()
	return handle, err
}

// dial asks the engine each time: a paused container would accept and never answer, and
// the port of one that has ended may be another's by now.
func (p *Provider) dial(ctx context.Context, s sandbox) (net.Conn, error) {
	inspected, err := p.inspect(ctx, s)
	switch {
	case err != nil:
		return nil, err
	case inspected.State.Paused:
		return nil, contract.ErrConflict.Errorf("%w", transport.ErrPaused).Suggest("Resume it first.")
	case !inspected.State.Running:
		return nil, transport.Lost(errdefs.ErrUnavailable.WithMessage("its container is not running"))
	}
	if s.gateway != "" && !p.relays() { // the port is published by the owner of the network
		if inspected, err = p.inspect(ctx, sandbox{id: s.id, container: s.gateway}); err != nil {
			return nil, err
		}
	}
	if published := inspected.NetworkSettings.Ports[serverPort()]; len(published) > 0 && !p.relays() {
		return new(net.Dialer).DialContext(ctx, "tcp", "127.0.0.1:"+published[0].HostPort)
	}
	return p.exec(ctx, s.container, control.RelayArg)
}

// exec has the engine start a stage of the server in a container, and connects to its input and output.
func (p *Provider) exec(ctx context.Context, name, stage string) (net.Conn, error) {
	created, err := p.engine.ExecCreate(ctx, name, moby.ExecCreateOptions{
		Cmd: []string{control.InjectedServer, stage}, WorkingDir: "/", AttachStdin: true, AttachStdout: true,
		Env: []string{tokenEnv + "="},
		// Podman looks for these keys even without a terminal.
		DetachKeys: "ctrl-^,ctrl-_,ctrl-],ctrl-^,ctrl-^,ctrl-_,ctrl-],ctrl-]",
	})
	if err != nil {
		return nil, transport.Lost(err)
	}
	attached, err := p.engine.ExecAttach(ctx, created.ID, moby.ExecAttachOptions{})
	if err != nil {
		return nil, transport.Lost(err)
	}
	return &relayed{Conn: attached.Conn, stream: attached.HijackedResponse}, nil
}

// relayed takes the engine's frames off what is read. A pipe fed by stdcopy would lose
// the connection's deadlines.
type relayed struct {
	net.Conn
	stream moby.HijackedResponse
	left   uint32 // of the current frame
}

func (r *relayed) Read(p []byte) (int, error) {
	const headerBytes = 8
	for r.left == 0 {
		header, err := r.stream.Reader.Peek(headerBytes)
		if err != nil {
			return 0, err
		}
		r.left = binary.BigEndian.Uint32(header[4:])
		_, _ = r.stream.Reader.Discard(headerBytes) // they are buffered
	}
	n, err := io.LimitReader(r.stream.Reader, int64(r.left)).Read(p)
	r.left -= uint32(n)
	return n, err
}

// CloseWrite gives the other side end of file, and leaves the connection open for reading.
func (r *relayed) CloseWrite() error { return r.stream.CloseWrite() }
