package vminit

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/capture"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/layout/sandboxaddr"
	"github.com/agent-sandbox-go/abx/server/internal/loopback"
	"github.com/agent-sandbox-go/abx/server/internal/relay"
	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

// startNetwork hands all that programs send out to the supervisor, which alone judges it.
func (g *guest) startNetwork(setup *vmlink.Setup) error {
	if err := errors.Join(loopback.BringUp(), g.openChannel()); err != nil {
		return err
	}
	proxy, err := net.Listen("tcp4", sandboxaddr.Localhost.String()+":"+strconv.Itoa(layout.ProxyPort))
	if err != nil {
		return err
	}
	go g.serveProxy(proxy)
	sockets, err := loopback.OpenCaptureSockets()
	if err != nil {
		return err
	}
	g.hostPorts = setup.HostPorts
	g.capture, err = capture.Start(sockets, g, setup.HostPorts, capture.OwnBridges)
	return err
}

func (g *guest) show(hostPorts []uint16) error {
	if slices.Equal(hostPorts, g.hostPorts) {
		return nil
	}
	g.hostPorts = hostPorts
	return g.capture.SetHostPorts(hostPorts)
}

// openChannel starts a channel, and serves the connections that come in on it.
func (g *guest) openChannel() error {
	channel, err := vmlink.NewChannel(g.channelPort, false)
	if err != nil {
		return err
	}
	g.channel.Store(channel)
	go func() {
		for {
			stream, err := channel.Accept()
			if err != nil {
				return
			}
			go g.serveHost(stream)
		}
	}()
	return nil
}

func (g *guest) serveHost(stream *vmlink.Stream) {
	to := make([]byte, 1)
	if _, err := io.ReadFull(stream, to); err != nil {
		abort(stream)
		return
	}
	if vmlink.Destination(to[0]) == vmlink.ToChanges {
		g.serveChanges(stream)
		return
	}
	conn, err := net.Dial("unix", serverSocket)
	if err != nil {
		abort(stream)
		return
	}
	relay.Join(relay.End{Conn: stream}, relay.End{Conn: conn})
}

func (g *guest) open(ctx context.Context, purpose vmlink.Purpose, payload ...byte) (*vmlink.Stream, error) {
	stream, err := g.channel.Load().Open(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := stream.Write(append(purpose.Encode(), payload...)); err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}

func (g *guest) serveProxy(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(pollInterval) // out of descriptors, until some connection closes
			continue
		}
		go func() {
			stream, err := g.open(context.Background(), vmlink.Purpose{Kind: vmlink.Proxy})
			if err != nil {
				conn.Close()
				return
			}
			relay.Join(relay.End{Conn: conn}, relay.End{Conn: stream})
		}()
	}
}

// Open implements [capture.Egress].
func (g *guest) Open(ctx context.Context, to netip.AddrPort) (capture.Outbound, error) {
	stream, err := g.open(ctx, vmlink.Purpose{Kind: vmlink.Connection, To: to})
	if err != nil {
		return nil, err
	}
	verdict := make([]byte, 1)
	_, _ = io.ReadFull(stream, verdict) // no answer reads as a refusal
	if vmlink.Verdict(verdict[0]) == vmlink.Dialled {
		return outbound{stream}, nil
	}
	stream.Close()
	if vmlink.Verdict(verdict[0]) == vmlink.StaysInside {
		return nil, capture.ErrStaysInside
	}
	return nil, errors.New("refused")
}

type outbound struct{ stream *vmlink.Stream }

func (o outbound) Carry(inside net.Conn) {
	relay.Join(relay.End{Conn: inside}, relay.End{Conn: o.stream})
}
func (o outbound) Close() { abort(o.stream) }

func abort(stream *vmlink.Stream) {
	_ = stream.Reset() // it may have ended already
	stream.Close()
}

// Resolve implements [capture.Egress].
func (g *guest) Resolve(ctx context.Context, query []byte) []byte {
	stream, err := g.open(ctx, vmlink.Purpose{Kind: vmlink.Query}, query...)
	if err != nil {
		return nil
	}
	defer stream.Close()
	_ = stream.CloseWrite() // if this fails, so does the read
	answer, err := io.ReadAll(stream)
	if err != nil || len(answer) == 0 {
		return nil
	}
	return answer
}

// datagramReports bounds those under way. Past it they are dropped, since capture must not wait.
var datagramReports = make(chan struct{}, 16)

// RefuseDatagram implements [capture.Egress].
func (g *guest) RefuseDatagram(to netip.AddrPort) {
	select {
	case datagramReports <- struct{}{}:
	default:
		return
	}
	go func() {
		defer func() { <-datagramReports }()
		if stream, err := g.open(context.Background(), vmlink.Purpose{Kind: vmlink.Datagram, To: to}); err == nil {
			_, _ = io.Copy(io.Discard, stream) // the report is under way until the host has closed it
			stream.Close()
		}
	}()
}
