package kubernetes

import (
	"context"
	"io"
	"net"
	"net/http"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/agent-sandbox-go/abx/contract/control"
)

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
		return r.conn, r.err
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
	return newStreamConn(link, data), nil
}
