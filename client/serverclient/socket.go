package serverclient

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

const (
	socketMethod = "WS"
	closeLimit   = time.Second
)

// Socket is an open WebSocket. Send and Close are safe for concurrent use, and
// Receive in one goroutine at a time. For a terminal, [Client.Terminal] is easier.
type Socket[In, Out any] struct {
	call   *call
	conn   *websocket.Conn
	encode func(In) []byte
	decode func([]byte) (Out, error)

	sending sync.Mutex
	relayed chan struct{} // closed when the server has closed its side
}

// Send sends a frame.
func (s *Socket[In, Out]) Send(frame In) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.call.fail(s.conn.WriteMessage(websocket.TextMessage, s.encode(frame)))
}

// Receive waits for a frame. It returns [io.EOF] once the server has closed the
// socket in good order. The server's refusal of the call comes from the first Receive.
func (s *Socket[In, Out]) Receive() (none Out, err error) {
	_, data, err := s.conn.ReadMessage()
	if closed, ok := errors.AsType[*websocket.CloseError](err); ok && closed.Code != websocket.CloseAbnormalClosure {
		if closed.Code == websocket.CloseNormalClosure {
			return none, io.EOF
		}
		err = wire.FromCloseFrame(closed.Code, closed.Text)
	}
	var frame Out
	if err == nil {
		frame, err = s.decode(data)
	}
	if err != nil {
		return none, s.call.fail(err)
	}
	return frame, nil
}

// Close closes the socket.
func (s *Socket[In, Out]) Close() error {
	_ = s.conn.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, ""), time.Now().Add(closeLimit))
	s.conn.Close()
	// Hanging up before the server has answered could lose the frames that were sent last.
	select {
	case <-s.relayed:
	case <-time.After(closeLimit):
	}
	s.call.end()
	return nil
}

func socket[In, Out proto.Message](ctx context.Context, c *Client, id contract.EndpointID, request In, blank Out) (*Socket[In, Out], error) {
	x, err := c.begin(ctx, id, request)
	if err != nil {
		return nil, err
	}
	return openSocket(x, func(frame In) []byte { return wire.AppendRequest(nil, frame) }, func(data []byte) (Out, error) {
		frame := blank.ProtoReflect().New().Interface()
		return frame.(Out), wire.UnmarshalReply(data, frame)
	})
}

func openSocket[In, Out any](x *call, encode func(In) []byte, decode func([]byte) (Out, error)) (*Socket[In, Out], error) {
	// The WebSocket library wants a connection, and a transport gives only
	// exchanges. So the library talks to a pipe, whose far end uses the transport.
	near, far := net.Pipe()
	context.AfterFunc(x.ctx, func() { near.Close() })
	refusal, relayed := make(chan error, 1), make(chan struct{})
	go func() {
		defer close(relayed)
		x.relay(far, refusal)
	}()
	dialer := websocket.Dialer{NetDial: func(string, string) (net.Conn, error) { return near, nil }}
	conn, _, err := dialer.Dial("ws://pipe/", nil)
	if err != nil {
		defer x.end()
		if err := <-refusal; err != nil {
			return nil, x.fail(err)
		}
		return nil, x.fail(contract.ErrProtocol.Errorf("the reply does not open a WebSocket"))
	}
	x.timer.Stop()
	conn.SetReadLimit(maxEvent)
	x.ping.Store(new(func() { _ = conn.WriteControl(websocket.PingMessage, nil, time.Time{}) }))
	return &Socket[In, Out]{call: x, conn: conn, encode: encode, decode: decode, relayed: relayed}, nil
}

// relay sends the handshake that arrives on pipe, reports how that went, and
// then copies both ways.
func (x *call) relay(pipe net.Conn, outcome chan<- error) {
	defer pipe.Close()
	response, err := x.upgrade(pipe)
	outcome <- err
	if err != nil {
		return
	}
	defer response.Body.Close()
	conn, upgraded := response.Body.(io.ReadWriteCloser)
	if !upgraded {
		return
	}
	defer context.AfterFunc(x.ctx, func() { conn.Close() })()
	fmt.Fprint(pipe, "HTTP/1.1 101 Switching Protocols\r\n")
	_ = response.Header.Write(pipe)
	fmt.Fprint(pipe, "\r\n")
	go func() {
		_, _ = io.Copy(conn, pipe)
		// Frames may still be arriving, so a writer must not be left to block the reader.
		_, _ = io.Copy(io.Discard, pipe)
	}()
	_, _ = io.Copy(pipe, pingedReader{x, conn})
	_, _ = io.Copy(io.Discard, conn)
}

func (x *call) upgrade(pipe net.Conn) (*http.Response, error) {
	handshake, err := http.ReadRequest(bufio.NewReader(pipe))
	if err != nil {
		return nil, err
	}
	request := x.newRequest(nil)
	request.Method = http.MethodGet
	for name, values := range handshake.Header {
		if name != "User-Agent" {
			request.Header[name] = values
		}
	}
	return x.roundTrip(request)
}
