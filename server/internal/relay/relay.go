// Package relay joins two connections.
package relay

import (
	"bufio"
	"io"
	"net"
	"sync"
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

func pass(from End, to net.Conn) {
	var err error
	if from.Ahead != nil {
		_, err = io.CopyN(to, from.Ahead, int64(from.Ahead.Buffered()))
	}
	if err == nil {
		_, err = io.Copy(to, from.Conn)
	}
	if half, ok := to.(interface{ CloseWrite() error }); ok && err == nil && half.CloseWrite() == nil {
		return
	}
	from.Conn.Close()
	to.Close()
}
