// Package capture catches the connections and DNS queries that the programs in a network
// namespace send out, and hands them to egress. The programs need no setting for that.
//
// The namespace has only a loopback device, with a default route over it. Two things are
// done with nftables there:
//
//  1. The first packet of a TCP connection to the outside, and each UDP datagram, is copied to
//     this process (NFLOG) and dropped.
//  2. Egress judges the connection and dials it. If that works, the first packet is sent again
//     with a mark, and nftables gives it to our listener (TPROXY), which accepts it under the
//     address that the program asked for. If not, the program gets a reset.
//
// So connect() succeeds only if the real connection has, which tools that wait for a port
// rely on. None of this is a security boundary: the namespace has no other way out, and a
// program that got around the rules here would reach nothing. A container's namespace does have
// a way out, and there [Seal] is the boundary.
package capture

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/loopback"
)

const (
	// maxConnections bounds those that are open or being dialled. Past it a first packet is
	// ignored, so the program waits and sends it again.
	maxConnections = 1024
	// maxQueries bounds the DNS queries in progress, in the same way.
	maxQueries = 256
	// acceptTimeout is how long a dialled connection waits for a program that may have given up.
	acceptTimeout = 10 * time.Second
	dnsPort       = 53
)

// Capture serves one namespace, for as long as the process lives.
type Capture struct {
	egress    Egress
	netfilter *netfilter
	raw       int

	connections, queries chan struct{} // each holds a token for one in progress

	mu      sync.Mutex
	pending map[flow]*attempt
}

// flow names a connection by its two ends, as the program sees them.
type flow struct{ from, to netip.AddrPort }

// attempt is a connection that the program has asked for and that has not been accepted yet.
type attempt struct {
	syn      packet
	dialled  bool
	accepted chan net.Conn
}

// Reach says what devices a namespace may come to have.
type Reach int

const (
	// LoopbackOnly is for a namespace whose programs cannot add any.
	LoopbackOnly Reach = iota
	// OwnBridges leaves alone what goes to the networks that root has made inside, such as Docker's.
	OwnBridges
	// Sealed is for a container's namespace, which has a real device that [Seal] has closed.
	Sealed
)

// Start sets the namespace up. An error means that the kernel lacks something; nothing is
// caught then, and the sockets are closed.
func Start(sockets loopback.CaptureSockets, egress Egress, hostPorts []uint16, reach Reach) (*Capture, error) {
	defer unix.Close(sockets.Route)
	listenerFile := os.NewFile(uintptr(sockets.Listener), "capture")
	defer listenerFile.Close()
	c := &Capture{
		egress: egress, netfilter: newNetfilter(sockets.Netfilter, reach), raw: sockets.Raw, pending: map[flow]*attempt{},
		connections: make(chan struct{}, maxConnections), queries: make(chan struct{}, maxQueries),
	}
	listener, err := c.setUp(sockets.Route, listenerFile, hostPorts)
	if err != nil {
		c.netfilter.close()
		unix.Close(c.raw)
		return nil, err
	}
	go c.netfilter.receive(c.handle)
	go c.accept(listener)
	return c, nil
}

func (c *Capture) setUp(routeSocket int, listenerFile *os.File, hostPorts []uint16) (net.Listener, error) {
	if err := c.netfilter.subscribe(); err != nil {
		return nil, fmt.Errorf("the kernel's module nfnetlink_log does not work: %w", err)
	}
	if err := c.netfilter.setRules(hostPorts); err != nil {
		return nil, fmt.Errorf("the kernel's modules nf_tables, nft_log and nft_tproxy do not all work: %w", err)
	}
	// The route comes last. Without it a connection fails at once, as it should if the rules could not be set.
	if err := addRoutes(routeSocket, c.netfilter.reach); err != nil {
		return nil, fmt.Errorf("the kernel refused a route: %w", err)
	}
	return net.FileListener(listenerFile)
}

// SetHostPorts replaces the ports of localhost whose connections go to egress.
func (c *Capture) SetHostPorts(ports []uint16) error { return c.netfilter.setRules(ports) }

// handle deals with a packet that was caught. It never blocks.
func (c *Capture) handle(caught []byte) {
	p, ok := parsePacket(caught)
	switch {
	case !ok || !p.to.Addr().IsGlobalUnicast() && !p.to.Addr().IsLoopback() && !p.to.Addr().IsLinkLocalUnicast():
	case p.protocol == unix.IPPROTO_TCP:
		c.handleSYN(p)
	case p.to.Port() == dnsPort:
		c.handleQuery(p)
	default:
		c.egress.RefuseDatagram(p.to)
		c.send(p.portUnreachable(), passMark)
	}
}

func (c *Capture) handleQuery(query packet) {
	select {
	case c.queries <- struct{}{}:
	default:
		return
	}
	go func() {
		defer func() { <-c.queries }()
		if answer := c.egress.Resolve(context.Background(), query.payload()); answer != nil {
			c.send(query.udpReply(answer), passMark)
		}
	}()
}

func (c *Capture) handleSYN(syn packet) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if a := c.pending[syn.flow]; a != nil {
		// The program's kernel has tired of waiting, and sent the packet again.
		a.syn = syn
		if a.dialled {
			c.send(syn.again(), admitMark)
		}
		return
	}
	select {
	case c.connections <- struct{}{}:
	default:
		return
	}
	a := &attempt{syn: syn, accepted: make(chan net.Conn, 1)}
	c.pending[syn.flow] = a
	go func() {
		defer func() { <-c.connections }()
		c.connect(syn.flow, a)
	}()
}

// connect dials outside, answers the program accordingly, and carries the connection to its end.
func (c *Capture) connect(f flow, a *attempt) {
	outbound, err := c.egress.Open(context.Background(), f.to)

	c.mu.Lock()
	syn := a.syn
	if a.dialled = err == nil; !a.dialled {
		delete(c.pending, f)
	}
	c.mu.Unlock()
	switch {
	case errors.Is(err, ErrStaysInside):
		c.send(syn.again(), passMark)
		return
	case err != nil:
		c.send(syn.reset(), passMark)
		return
	}

	c.send(syn.again(), admitMark)
	timeout := time.AfterFunc(acceptTimeout, func() {
		if c.take(f, a) {
			close(a.accepted)
		}
	})
	inside, accepted := <-a.accepted
	timeout.Stop()
	if !accepted {
		outbound.Close()
		return
	}
	outbound.Carry(inside)
}

// take removes an attempt from the pending ones, and reports whether it was still there.
func (c *Capture) take(f flow, a *attempt) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if a == nil || c.pending[f] != a || !a.dialled {
		return false
	}
	delete(c.pending, f)
	return true
}

func (c *Capture) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, until some connection closes
			continue
		}
		f := flow{from: conn.RemoteAddr().(*net.TCPAddr).AddrPort(), to: conn.LocalAddr().(*net.TCPAddr).AddrPort()}
		c.mu.Lock()
		a := c.pending[f]
		c.mu.Unlock()
		if c.take(f, a) {
			a.accepted <- conn
		} else {
			conn.Close() // someone has connected to the listener's own port
		}
	}
}

// send puts a packet on the namespace's loopback. If that fails, the program sends its own again.
func (c *Capture) send(ip []byte, mark uint32) {
	control := make([]byte, unix.CmsgSpace(4))
	header := (*unix.Cmsghdr)(unsafe.Pointer(&control[0]))
	header.Level, header.Type = unix.SOL_SOCKET, unix.SO_MARK
	header.SetLen(unix.CmsgLen(4))
	binary.NativeEndian.PutUint32(control[unix.CmsgLen(0):], mark)
	destination := &unix.SockaddrInet4{Addr: [4]byte(ip[ipDestination:])}
	_ = unix.Sendmsg(c.raw, ip, control, destination, unix.MSG_DONTWAIT)
}
