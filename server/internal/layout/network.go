package layout

// The addresses of a sandbox's network, which package sandboxaddr has in parsed form. The first two lie in
// 198.18.0.0/15, which is set aside for benchmarks, so no real network that a sandbox might need has them.
const (
	// OwnIP is the sandbox's own, and the source of all that it sends out.
	OwnIP = "198.18.0.1"
	// ResolverIP is the name server in /etc/resolv.conf.
	ResolverIP = "198.18.0.53"
	// HostnameIP is what the sandbox's host name resolves to.
	HostnameIP = "127.0.1.1"
)

// The ports that abx takes inside a sandbox. They lie above the range from which Linux
// gives out ports, and no common program uses them.
const (
	// ProxyPort is the one that HTTP_PROXY names.
	ProxyPort = 61128
	// CapturePort is where the connections that programs make to the outside really arrive.
	CapturePort = 61129
)

// The abstract Unix sockets on which the server listens when it leaves its TCP ports to the
// workload. They belong to the sandbox's network namespace.
const (
	ServerSocket   = "@abx-server"
	TerminalSocket = "@abx-terminal"
)

// GatewaySocket is where a container's gateway waits for the server. It takes one connection,
// sends a [Greeting], and is closed before any command runs. Each side exits when that connection ends.
const GatewaySocket = "@abx-gateway"

// Greeting is what a sandbox needs to know of its gateway, in JSON.
type Greeting struct {
	// Defaults are variables that the sandbox's own may replace, and Placeholders are those that they may not.
	Defaults, Placeholders map[string]string
	// Files go into [RuntimeDir].
	Files map[string][]byte
}
