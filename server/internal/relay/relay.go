// Package relay joins two connections.
package relay

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// End is one side of a relay.
type End struct {
	Conn net.Conn
	// Ahead, if not nil, holds bytes that were read from Conn but not yet passed on.
	Ahead *bufio.Reader
}

// Join copies both ways until both have ended, and closes the connections. When one
// side closes its half, the other is told and may go on writing.
func Join(a, b End) {
	var both sync.WaitGroup
	both.Go(func() { pass(a, b.Conn) })
	pass(b, a.Conn)
	both.Wait()
	a.Conn.Close()
	b.Conn.Close()
}

// Wrapper is a connection that passes reads and writes on to another as they are.
type Wrapper interface {
	Wrapped() net.Conn
}

func unwrap(conn net.Conn) net.Conn {
	for {
		wrapper, wraps := conn.(Wrapper)
		if !wraps {
			return conn
		}
		conn = wrapper.Wrapped()
	}
}

func asTCP(conn net.Conn) *net.TCPConn {
	tcp, _ := unwrap(conn).(*net.TCPConn)
	return tcp
}

func pass(from End, to net.Conn) {
	err := copyAll(to, from)
	if half, ok := to.(interface{ CloseWrite() error }); ok && err == nil && half.CloseWrite() == nil {
		return
	}
	// A connection that was cut must not look to the other side as if it had ended in good order.
	if err != nil {
		switch conn := unwrap(to).(type) {
		case *net.TCPConn:
			_ = conn.SetLinger(0) // Close then sends a reset
		case interface{ Reset() error }:
			_ = conn.Reset()
		}
	}
	from.Conn.Close()
	to.Close()
}

func copyAll(to net.Conn, from End) error {
	if from.Ahead != nil {
		if _, err := io.CopyN(to, from.Ahead, int64(from.Ahead.Buffered())); err != nil {
			return err
		}
	}
	if tcpTo, tcpFrom := asTCP(to), asTCP(from.Conn); tcpTo != nil && tcpFrom != nil {
		return copyTCP(tcpTo, tcpFrom)
	}
	_, err := io.Copy(to, from.Conn)
	return err
}

const (
	bufferBytes = 16 << 10
	// burst is how long a transfer goes on within the kernel before it is looked at again.
	burst = 200 * time.Millisecond
)

// copyTCP uses splice, which io.Copy does between TCP connections, only while there is much
// to move. Splice holds a large pipe even when idle, and a few dozen of those use up a quota
// that all of the user's programs share.
func copyTCP(to, from *net.TCPConn) error {
	buffer := make([]byte, bufferBytes)
	for {
		n, err := from.Read(buffer)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return err
		}
		if n < len(buffer) {
			continue
		}
		// These two fail only on a closed connection, and then so does the next read.
		_ = from.SetReadDeadline(time.Now().Add(burst))
		_, err = io.Copy(to, from)
		_ = from.SetReadDeadline(time.Time{})
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
}
