// Package sandboxaddr has the addresses of package layout, parsed. They stand apart because the builder
// must not wait for net/netip; package stage says why.
package sandboxaddr

import (
	"net/netip"

	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

// The addresses of a sandbox's network.
var (
	Own      = netip.MustParseAddr(layout.OwnIP)
	Resolver = netip.MustParseAddr(layout.ResolverIP)
	Hostname = netip.MustParseAddr(layout.HostnameIP)
	// Localhost is where abx's own ports, and the host's ports, are.
	Localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})
)
