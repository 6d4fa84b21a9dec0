// Package machine is the seam between a sandbox's supervisor and what it runs.
//
// The supervisor keeps the lifetime, the egress rules, the event record and the clean-up,
// and knows only the interfaces here. A [Driver] supplies one kind of isolation.
package machine

import (
	"context"
	"net"
	"os"

	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/capture"
)

// Driver starts machines of one kind.
type Driver interface {
	// Start returns once the server in the machine is ready. If it fails, no process of the
	// machine is left. The machine dies with this process.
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
	// RuntimeFiles are to be readable inside, by their names in layout.RuntimeDir. They can
	// change with [Egress.Recall].
	RuntimeFiles func() map[string][]byte
	// Egress is the machine's only way out.
	Egress Egress
	// HostPorts are the ports of the machine's localhost whose connections go to Egress.
	HostPorts []uint16
	// Warn tells the sandbox's user of something that works less well on this host. It may be
	// called only until Start returns.
	Warn func(warning string)
	// HitLimit adds to the event record a limit that only the machine has seen.
	HitLimit func(message string)
	// Log takes the server's output.
	Log *os.File
}

// Egress judges and carries what a machine sends out.
type Egress interface {
	// Serve answers, as an HTTP proxy, the connections that programs make to layout.ProxyPort.
	Serve(listener net.Listener) error
	capture.Egress
	// Remember returns what a machine's programs rely on from one connection to the next: the
	// addresses that they were given, and the authority that they trust.
	Remember() ([]byte, error)
	// Recall takes that up for a copy of the machine, before anything else is called.
	Recall(remembered []byte) error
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

// Sleeper is a [Machine] that can be paused on disk, where it holds no memory and outlasts a
// restart of the host. A description with Microvm.Asleep starts it in that state.
type Sleeper interface {
	// Sleep follows Pause. It writes the machine into its directory, and flushes that.
	// Resume wakes it.
	Sleep(ctx context.Context) error
	// DropMemory follows Sleep, and leaves only the files. Resume then boots the machine.
	DropMemory() error
	// WakeWarning says what the last Resume could not bring back, or returns "".
	WakeWarning() string
}
