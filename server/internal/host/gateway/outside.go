package gateway

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/capture"
	"github.com/agent-sandbox-go/abx/server/internal/host/egress"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

const (
	resolverFile = "/etc/resolv.conf"
	// dockerResolver listens inside the namespace. The sandbox could ask it past the gateway, and
	// what it asks in turn cannot be told from what the sandbox sends.
	dockerResolver = "nameserver 127.0.0.11\n"
)

// outside is the world as the gateway's marked sockets see it.
func outside(roots []byte) egress.World {
	dialer := &net.Dialer{Control: func(_, address string, conn syscall.RawConn) error {
		// With no name server named, Go would ask the loopback, where the workload could answer.
		if to, err := netip.ParseAddrPort(address); err != nil || to.Addr().IsLoopback() || to.Addr().IsUnspecified() {
			return errors.New("the loopback is the sandbox's own")
		}
		var markErr error
		err := conn.Control(func(fd uintptr) {
			markErr = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, capture.OutsideMark)
		})
		return errors.Join(err, markErr)
	}}
	resolver := &net.Resolver{PreferGo: true, Dial: dialer.DialContext}
	dialer.Resolver = resolver

	world := egress.Host()
	world.Records, world.TLS = resolver, &tls.Config{RootCAs: x509.NewCertPool()}
	world.TLS.RootCAs.AppendCertsFromPEM(roots)
	world.Lookup = func(ctx context.Context, name string) ([]netip.Addr, error) {
		return resolver.LookupNetIP(ctx, "ip", name)
	}
	world.Dial = func(ctx context.Context, address string) (net.Conn, error) {
		return dialer.DialContext(ctx, "tcp", address)
	}
	return world
}

// keepOwnResolver gives this process copies of the files that say what a name means. Engines share
// the originals with the sandbox, whose root could point an allowed name at any address.
func keepOwnResolver() error {
	const ownRoot = "/dev/abx-root"
	if err := os.MkdirAll(ownRoot+"/etc", 0o700); err != nil {
		return err
	}
	for _, path := range []string{resolverFile, "/etc/hosts"} {
		content, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if path == resolverFile && bytes.Contains(content, []byte(dockerResolver)) {
			return contract.ErrFeatureNotSupported.Errorf("the sandbox's network cannot be guarded, since the engine's name server is inside it").
				Suggest("On Docker, use the default network: leave docker.network out.")
		}
		if err := os.WriteFile(ownRoot+path, content, 0o600); err != nil {
			return err
		}
	}
	// If this fails, the sandbox's queries over UDP are caught all the same.
	_ = os.WriteFile(resolverFile, []byte("nameserver "+layout.ResolverIP+"\n"), 0o644)
	return errors.Join(unix.Chroot(ownRoot), os.Chdir("/"))
}
