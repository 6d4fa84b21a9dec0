package capture

import (
	"context"
	"errors"
	"net"
	"net/netip"
)

// Egress judges and carries what has been caught.
type Egress interface {
	// Open judges and dials a TCP connection that a program has made to an address.
	Open(ctx context.Context, to netip.AddrPort) (Outbound, error)
	// Resolve answers a DNS query that came over UDP, or returns nil.
	Resolve(ctx context.Context, query []byte) []byte
	// RefuseDatagram records any other UDP, none of which is carried.
	RefuseDatagram(to netip.AddrPort)
}

// ErrStaysInside is what [Egress.Open] returns for a loopback address that leads to nothing
// of the host's. The connection is then for whatever listens there in the sandbox.
var ErrStaysInside = errors.New("the address is the sandbox's own")

// Outbound is the outer half of a connection. Exactly one of its methods must be called.
type Outbound interface {
	// Carry joins it to the program's half, and returns when both are closed.
	Carry(inside net.Conn)
	Close()
}
