package kubernetes

import (
	"context"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/client-go/rest"
	clientwebsocket "k8s.io/client-go/transport/websocket"
)

// pingInterval keeps an idle connection open through load balancers.
const pingInterval = 10 * time.Second

func (p *Provider) execRequest(s sandbox, container, server, stage string) *rest.Request {
	return p.api.on(p.api.Get(), corev1.ResourcePods).Name(s.Name).SubResource("exec").
		Param("container", container).Param("stdout", "true").Param("command", server).Param("command", stage)
}

// exec connects to a stage of the server that the kubelet starts in a container, and
// so inside whichever kernel the container has.
//
// It speaks the WebSocket protocol itself. client-go's executor does not say when it has
// connected, and cuts the connection of a caller who reads nothing for a minute.
func (p *Provider) exec(ctx context.Context, s sandbox, container, server, stage string) (net.Conn, error) {
	address := p.execRequest(s, container, server, stage).Param("stdin", "true").URL()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	roundTripper, holder, err := clientwebsocket.RoundTripperFor(p.api.config)
	if err != nil {
		return nil, err
	}
	socket, err := clientwebsocket.Negotiate(roundTripper, holder, request, remotecommand.StreamProtocolV5Name)
	if err != nil {
		return nil, err
	}
	conn := newStreamConn(socket, &stdio{socket: socket})
	go keepAlive(socket, conn.flushed)
	return conn, nil
}

func keepAlive(socket *websocket.Conn, done <-chan struct{}) {
	ticker := time.NewTicker(pingInterval)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return
		case <-ticker.C:
			_ = socket.WriteControl(websocket.PingMessage, nil, time.Time{}) // a failure shows in reads and writes too
		}
	}
}

// stdio is the standard input and output of a process. Each message begins with the number of its stream.
type stdio struct {
	socket *websocket.Conn
	output io.Reader // the rest of the message that is being read
}

func (s *stdio) Read(p []byte) (int, error) {
	for {
		if s.output != nil {
			n, err := s.output.Read(p)
			if err != io.EOF {
				return n, err
			}
			s.output = nil
			if n > 0 {
				return n, nil
			}
		}
		_, message, err := s.socket.NextReader()
		if err != nil {
			return 0, err
		}
		var stream [1]byte
		if _, err := io.ReadFull(message, stream[:]); err == nil && stream[0] == remotecommand.StreamStdOut {
			s.output = message
		}
	}
}

func (s *stdio) Write(p []byte) (int, error) {
	message := append([]byte{remotecommand.StreamStdIn}, p...)
	if err := s.socket.WriteMessage(websocket.BinaryMessage, message); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Close ends the input, on which the relay ends.
func (s *stdio) Close() error {
	return s.socket.WriteMessage(websocket.BinaryMessage, []byte{remotecommand.StreamClose, remotecommand.StreamStdIn})
}
