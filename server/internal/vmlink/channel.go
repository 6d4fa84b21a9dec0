package vmlink

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-yamux/v5"
)

const (
	// maxOpened is how many connections one side has open at a time. Further ones wait.
	maxOpened = 1400
	// MaxAccepted leaves room for those that one side has closed and the other has not yet.
	MaxAccepted = 2000
	// window is how much of one connection the other side may send ahead.
	window = 256 << 10
	// never stands in for timeouts, none of which may pass while a machine is paused.
	never = 100 * 365 * 24 * time.Hour
)

// Port is one end of a serial port.
type Port interface {
	io.ReadWriter
	SetReadDeadline(time.Time) error
}

// Channel carries many connections over one port.
//
// It can be brought to a point at which no byte is under way: each side calls Hold, tells the
// other its count, and calls AwaitReceived. A machine that is saved then can go on with its
// connections, and a copy of it can start a new channel on a clean port.
type Channel struct {
	session *yamux.Session
	port    *countedPort
	// opened holds a token for each connection that this side has open.
	opened   chan struct{}
	accepted atomic.Int32
}

// NewChannel starts a channel. One side is the host, and the other is not.
func NewChannel(port Port, isHost bool) (*Channel, error) {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive, config.MeasureRTTInterval, config.ConnectionWriteTimeout = false, never, never
	config.MaxIncomingStreams, config.AcceptBacklog, config.MaxStreamWindowSize = 2*MaxAccepted, 2*MaxAccepted, window
	config.LogOutput = io.Discard
	c := &Channel{opened: make(chan struct{}, maxOpened), port: &countedPort{port: port, turn: make(chan struct{}, 1), closed: make(chan struct{})}}
	if err := port.SetReadDeadline(time.Time{}); err != nil { // the channel before this one has left one
		return nil, err
	}
	start := yamux.Server
	if isHost {
		start = yamux.Client
	}
	var err error
	c.session, err = start(c.port, config, nil)
	return c, err
}

// Open makes a connection to the other side.
func (c *Channel) Open(ctx context.Context) (*Stream, error) {
	select {
	case c.opened <- struct{}{}:
	case <-c.port.closed:
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	stream, err := c.session.OpenStream(ctx)
	if err != nil {
		<-c.opened
		return nil, err
	}
	return &Stream{Stream: stream, closed: func() { <-c.opened }}, nil
}

// ErrFlood means that the other side has more than [MaxAccepted] connections open.
var ErrFlood = errors.New("too many connections")

// Accept returns the next connection from the other side. It fails once the channel has ended.
func (c *Channel) Accept() (*Stream, error) {
	stream, err := c.session.AcceptStream()
	if err != nil {
		return nil, err
	}
	if c.accepted.Add(1) > MaxAccepted {
		return nil, ErrFlood
	}
	return &Stream{Stream: stream, closed: func() { c.accepted.Add(-1) }}, nil
}

// Close cuts every connection, and leaves the port open.
func (c *Channel) Close() {
	c.port.Close() // first, so that no farewell is written
	c.session.Close()
}

// Hold stops this side from writing, and returns how many bytes it has written so far.
// Hold and Release must not be called at once.
func (c *Channel) Hold(ctx context.Context) (sent int64, err error) {
	if !c.port.isHeld {
		select {
		case c.port.turn <- struct{}{}:
			c.port.isHeld = true
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	return c.port.sent, nil
}

// Release undoes Hold, if that has been done.
func (c *Channel) Release() {
	if c.port.isHeld {
		c.port.isHeld = false
		<-c.port.turn
	}
}

// AwaitReceived returns once this side has read as many bytes as the other has sent.
func (c *Channel) AwaitReceived(ctx context.Context, sent int64) error {
	for c.port.received.Load() < sent {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-c.port.closed:
			return net.ErrClosed
		case <-time.After(time.Millisecond):
		}
	}
	return nil
}

// countedPort is a port as one channel sees it.
type countedPort struct {
	net.Conn // nil: the multiplexer needs only the methods below
	port     Port
	// turn is full during a write or a hold, and guards sent.
	turn     chan struct{}
	sent     int64
	isHeld   bool
	received atomic.Int64
	closing  sync.Once
	closed   chan struct{}
}

func (p *countedPort) Read(buffer []byte) (int, error) {
	n, err := p.port.Read(buffer)
	p.received.Add(int64(n))
	return n, err
}

func (p *countedPort) Write(data []byte) (int, error) {
	select {
	case p.turn <- struct{}{}:
	case <-p.closed:
		return 0, net.ErrClosed
	}
	defer func() { <-p.turn }()
	n, err := p.port.Write(data)
	p.sent += int64(n)
	return n, err
}

func (p *countedPort) Close() error {
	p.closing.Do(func() {
		close(p.closed)
		_ = p.port.SetReadDeadline(time.Unix(1, 0)) // this ends a read, unless the port has closed and so has done that
	})
	return nil
}

func (p *countedPort) SetWriteDeadline(time.Time) error { return nil }
func (p *countedPort) LocalAddr() net.Addr              { return &net.UnixAddr{Name: "channel"} }
func (p *countedPort) RemoteAddr() net.Addr             { return p.LocalAddr() }
