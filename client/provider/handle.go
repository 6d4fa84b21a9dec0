package provider

import (
	"context"
	"net"
	"net/http"
	"time"
)

// State is where a live sandbox is in its life.
type State string

// The states of a live sandbox.
const (
	StateCreating State = "creating"
	StateRunning  State = "running"
	StatePaused   State = "paused"
)

// Info describes a sandbox. It holds no secret.
type Info struct {
	ID        string            `json:"id"`
	State     State             `json:"state"`
	Template  string            `json:"template,omitempty"`
	Image     string            `json:"image,omitempty"`
	Metadata  map[string]string `json:"metadata,omitempty"`
	CreatedAt time.Time         `json:"created_at"`
	Deadline  time.Time         `json:"deadline"`
	Resources Resources         `json:"resources,omitzero"`
	Lifecycle Lifecycle         `json:"lifecycle,omitzero"`
	// Warnings say what works less well for this sandbox on its host, why, and the cure.
	Warnings []string `json:"warnings,omitempty"`
	// Usage is set by the client's Sandbox.Info where the provider is a [Meter].
	Usage *Usage `json:"usage,omitempty"`
}

// Usage is what a sandbox uses at one moment.
type Usage struct {
	CPUSeconds  float64 `json:"cpu_seconds"` // since it was created
	MemoryBytes int64   `json:"memory_bytes"`
	DiskBytes   int64   `json:"disk_bytes"`
}

// Snapshot is a saved file system, which outlives the sandbox that it came from.
type Snapshot struct {
	ID        string            `json:"id"`
	SandboxID string            `json:"sandbox_id"`
	Metadata  map[string]string `json:"metadata,omitempty"`
	CreatedAt time.Time         `json:"created_at"`
	// Memory says that it holds the running processes too. See [FeatureMemorySnapshot].
	Memory bool `json:"memory,omitempty"`
}

// Handle is a sandbox and the way to reach it.
type Handle struct {
	Info Info
	// Token admits its holder to the sandbox's server.
	Token string
	// Server leads to abx-server. It serves commands, files and code, and
	// carries connections to the sandbox's other ports.
	Server Route
	// Hosted, if not nil, takes the place of Server for a sandbox behind an
	// E2B gateway, whose daemon may not be ours.
	Hosted *Hosted
	// Release, if not nil, frees what the handle holds. The sandbox lives on.
	Release func()
}

// Hosted describes a sandbox behind an E2B gateway.
type Hosted struct {
	// Port leads to a port of the sandbox, over HTTP.
	Port func(port int) Route
	// Dialect is how its envd wants to be spoken to.
	Dialect Dialect
	// User, unless empty, is named in each call that names no other.
	User string
	// Ours says that its daemon is known to be abx-server.
	Ours bool
}

// The ports of a hosted sandbox's services.
const (
	ServerPort      = 9000
	EnvdPort        = 49983
	InterpreterPort = 49999
)

// Dialect is a form of the envd protocol.
type Dialect int

// The dialects of envd.
const (
	DialectProtobuf   Dialect = iota // Connect with binary protobuf
	DialectJSON                      // Connect with JSON
	DialectLegacyJSON                // JSON with unframed requests, as on Alibaba Cloud before envd 0.6
)

// Route leads to an HTTP service.
type Route struct {
	// URL is the base URL, without a trailing slash.
	URL string
	// Header goes with every request.
	Header http.Header
	// Dial, if not nil, makes the connections, whatever host URL names.
	Dial func(ctx context.Context) (net.Conn, error)
}
