// Package machine is the seam between a sandbox's supervisor and what it runs.
//
// The supervisor keeps the lifetime, the egress rules, the event record and the clean-up,
// and knows only the interfaces here. A [Driver] supplies one kind of isolation.
package machine

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"

	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// Driver starts machines of one kind.
type Driver interface {
	// Start returns once the server in the machine is ready. If it fails, no process of the
	// machine is left. The machine dies with the calling thread, which must be locked.
	Start(ctx context.Context, config Config) (Machine, error)
	// Remove removes the directory of a sandbox or a snapshot, and whatever a machine has
	// made elsewhere on its behalf. It works after a crash too, in another process.
	Remove(dir string) error
}

// Config is what a machine is started from.
type Config struct {
	// Description is the client's order. The machine keeps its files in its directory.
	Description *controlv1.LocalLaunch
	// Launch is for the server inside.
	Launch *controlv1.Launch
	// Listener is where clients dial the machine. Each connection must reach its server.
	// The supervisor closes its own copy when Start returns.
	Listener *net.UnixListener
	// RuntimeFiles are to be readable inside, by their names in layout.RuntimeDir.
	RuntimeFiles map[string][]byte
	// Egress is the machine's only way out.
	Egress Egress
	// HostPorts are the ports of the machine's localhost whose connections go to Egress.
	HostPorts []uint16
	// Warn tells the sandbox's user of something that works less well on this host. It may be
	// called only until Start returns.
	Warn func(warning string)
	// Log takes the server's output.
	Log *os.File
}

// Egress judges and carries what a machine sends out.
type Egress interface {
	// Serve answers, as an HTTP proxy, the connections that programs make to layout.ProxyPort.
	Serve(listener net.Listener) error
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

// Machine is a running sandbox. Pause and Resume are called in turn, never at once. Any
// other method may be called at any time, so a slow one must not hold up the rest.
type Machine interface {
	// Pause returns once every process stands still. Even if it fails, Resume follows.
	Pause(ctx context.Context) error
	Resume() error
	// Save writes a snapshot into dir. The machine is paused, or has been killed.
	Save(ctx context.Context, dir string) error
	// SetHostPorts replaces [Config.HostPorts].
	SetHostPorts(ports []uint16) error
	Usage(ctx context.Context) (*controlv1.MeasureResponse, error)
	// Kill ends every process, paused or not, and leaves the files.
	Kill()
	// Wait returns when no process is left. If that was not the work of Kill, it says why,
	// as in "its server ran out of memory".
	Wait() (reason string)
}
