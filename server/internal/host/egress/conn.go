package egress

import (
	"bufio"
	"errors"
	"net"
	"sync"
)

// halfCloser keeps CloseWrite in view of a relay when a connection is wrapped.
type halfCloser struct{ net.Conn }

func (c halfCloser) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// readAhead is a connection whose first bytes have been looked at.
type readAhead struct {
	halfCloser
	reader *bufio.Reader
}

func (c *readAhead) Read(p []byte) (int, error) { return c.reader.Read(p) }

// closeHook calls closed on every Close.
type closeHook struct {
	halfCloser
	closed func()
}

// Wrapped lets a relay move bytes within the kernel. See [relay.Wrapper].
func (c *closeHook) Wrapped() net.Conn { return c.Conn }

func (c *closeHook) Close() error {
	defer c.closed()
	return c.Conn.Close()
}

// boundedListener makes connections past a number wait until one has closed.
type boundedListener struct {
	net.Listener
	slots chan struct{}
}

func (l boundedListener) Accept() (net.Conn, error) {
	l.slots <- struct{}{}
	free := sync.OnceFunc(func() { <-l.slots })
	conn, err := l.Listener.Accept()
	if err != nil {
		free()
		return nil, err
	}
	return &closeHook{halfCloser{conn}, free}, nil
}

// oneConn lets an http.Server serve a single connection, which outlasts Serve.
type oneConn struct {
	conn  net.Conn
	taken bool
}

func (l *oneConn) Accept() (net.Conn, error) {
	if l.taken {
		return nil, net.ErrClosed
	}
	l.taken = true
	return l.conn, nil
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.conn.LocalAddr() }
