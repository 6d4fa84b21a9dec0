package kubernetes

import (
	"errors"
	"io"
	"net"
	"time"
)

// flushTimeout is how long a closed connection may go on sending what was written to it.
const flushTimeout = 5 * time.Second

// streamConn gives a stream the deadlines of a net.Conn, by a pipe for each direction. It has
// no CloseWrite: containerd would not pass that on, and would end the stream a second later.
type streamConn struct {
	net.Conn // for reading
	out      net.Conn
	link     io.Closer
	flushed  chan struct{}
}

func newStreamConn(link io.Closer, data io.ReadWriteCloser) *streamConn {
	in, received := net.Pipe()
	out, toSend := net.Pipe()
	c := &streamConn{Conn: in, out: out, link: link, flushed: make(chan struct{})}
	go func() {
		_, _ = io.Copy(received, data)
		received.Close()
		_, _ = io.Copy(io.Discard, data) // what nobody reads would block the link's closing
	}()
	go func() {
		defer close(c.flushed)
		_, _ = io.Copy(data, toSend)
		toSend.Close()
		data.Close()
	}()
	return c
}

func (c *streamConn) Write(p []byte) (int, error) { return c.out.Write(p) }

func (c *streamConn) Close() error {
	go func() {
		select {
		case <-c.flushed:
		case <-time.After(flushTimeout):
		}
		c.link.Close()
	}()
	return errors.Join(c.out.Close(), c.Conn.Close())
}

func (c *streamConn) SetWriteDeadline(t time.Time) error { return c.out.SetWriteDeadline(t) }

func (c *streamConn) SetDeadline(t time.Time) error {
	_ = c.out.SetWriteDeadline(t) // a pipe refuses only once it has ended
	return c.SetReadDeadline(t)
}
