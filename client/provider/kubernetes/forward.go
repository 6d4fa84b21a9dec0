package kubernetes

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// flushTimeout is how long a closed connection may go on sending what was written to it.
const flushTimeout = 5 * time.Second

// forward connects to the server through the API server. Each connection has a port-forward
// of its own: the streams of one have no flow control, so a stalled reader would hold up the others.
func (p *Provider) forward(ctx context.Context, s sandbox) (net.Conn, error) {
	type result struct {
		conn net.Conn
		err  error
	}
	// client-go's dial takes no context.
	done := make(chan result)
	go func() {
		conn, err := p.openForward(s)
		select {
		case done <- result{conn, err}:
		case <-ctx.Done():
			if err == nil {
				conn.Close()
			}
		}
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case r := <-done:
		if r.err != nil && strings.Contains(r.err.Error(), "is forbidden") { // the status is lost on the way
			return nil, contract.ErrAuthentication.Errorf("forward a port of the Pod: %w", r.err).Suggest(grantRole)
		} else if r.err != nil {
			return nil, transport.Lost(r.err)
		}
		return r.conn, nil
	}
}

func (p *Provider) openForward(s sandbox) (net.Conn, error) {
	address := p.api.on(p.api.Get(), corev1.ResourcePods).Name(s.Name).SubResource("portforward").URL()
	dialer, err := portforward.NewSPDYOverWebsocketDialerForStreaming(address, p.api.config)
	if err != nil {
		return nil, err
	}
	link, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, err
	}
	open := func(kind string) (httpstream.Stream, error) {
		header := http.Header{}
		header.Set(corev1.StreamType, kind)
		header.Set(corev1.PortHeader, strconv.Itoa(control.InjectedPort))
		header.Set(corev1.PortForwardRequestIDHeader, "0")
		return link.CreateStream(header)
	}
	failures, err := open(corev1.StreamTypeError)
	var data httpstream.Stream
	if err == nil {
		data, err = open(corev1.StreamTypeData)
	}
	if err != nil {
		link.Close()
		return nil, err
	}
	// A failure also ends the data, which is how the caller learns of it.
	go func() { _, _ = io.Copy(io.Discard, failures) }()
	return newForwarded(link, data), nil
}

// forwarded gives a stream the deadlines of a net.Conn, by a pipe for each direction. It has
// no CloseWrite: containerd would not pass that on, and would end the stream a second later.
type forwarded struct {
	net.Conn // for reading
	out      net.Conn
	link     httpstream.Connection
	flushed  chan struct{}
}

func newForwarded(link httpstream.Connection, data httpstream.Stream) *forwarded {
	in, received := net.Pipe()
	out, toSend := net.Pipe()
	f := &forwarded{Conn: in, out: out, link: link, flushed: make(chan struct{})}
	go func() {
		_, _ = io.Copy(received, data)
		received.Close()
		_, _ = io.Copy(io.Discard, data) // what nobody reads would block the link's closing
	}()
	go func() {
		defer close(f.flushed)
		_, _ = io.Copy(data, toSend)
		toSend.Close()
		data.Close()
	}()
	return f
}

func (f *forwarded) Write(p []byte) (int, error) { return f.out.Write(p) }

func (f *forwarded) Close() error {
	go func() {
		select {
		case <-f.flushed:
		case <-time.After(flushTimeout):
		}
		f.link.Close()
	}()
	return errors.Join(f.out.Close(), f.Conn.Close())
}

func (f *forwarded) SetWriteDeadline(t time.Time) error { return f.out.SetWriteDeadline(t) }

func (f *forwarded) SetDeadline(t time.Time) error {
	_ = f.out.SetWriteDeadline(t) // a pipe refuses only once it has ended
	return f.SetReadDeadline(t)
}
