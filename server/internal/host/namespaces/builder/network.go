package builder

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/handshake"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

// setUpNetwork names the sandbox and brings up its loopback. It adds to the report the sockets
// that the supervisor needs in this network namespace, and cannot make from outside.
func setUpNetwork(hostname string, report *handshake.Report) error {
	if err := unix.Sethostname([]byte(hostname)); err != nil {
		return os.NewSyscallError("sethostname", err)
	}
	if err := bringUpLoopback(); err != nil {
		return fmt.Errorf("bring up the loopback interface: %w", err)
	}
	// The setting belongs to this network namespace. It lets a web server have port 80.
	if err := os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0); err != nil {
		return err
	}
	proxy, err := listenLoopback(layout.ProxyPort)
	if err != nil {
		return fmt.Errorf("listen for the proxy: %w", err)
	}
	report.Files[handshake.ProxyFile] = proxy

	sockets, err := captureSockets()
	if err != nil {
		report.NoCapture = err.Error()
	}
	for name, fd := range sockets {
		report.Files[name] = fd
	}
	return nil
}

func bringUpLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	loopback.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback)
}

func listenLoopback(port int) (int, error) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	if err := unix.Bind(socket, &unix.SockaddrInet4{Addr: layout.Localhost.As4(), Port: port}); err != nil {
		return 0, err
	}
	return socket, unix.Listen(socket, unix.SOMAXCONN)
}

// captureSockets returns all of the sockets that package capture needs, or none.
func captureSockets() (map[handshake.File]int, error) {
	sockets := map[handshake.File]int{}
	for name, kind := range map[handshake.File]struct{ family, protocol int }{
		handshake.RouteFile:     {unix.AF_NETLINK, unix.NETLINK_ROUTE},
		handshake.NetfilterFile: {unix.AF_NETLINK, unix.NETLINK_NETFILTER},
		handshake.RawFile:       {unix.AF_INET, unix.IPPROTO_RAW},
	} {
		fd, err := unix.Socket(kind.family, unix.SOCK_RAW|unix.SOCK_CLOEXEC, kind.protocol)
		if err != nil {
			return nil, fmt.Errorf("the kernel refused a %s socket: %w", name, err)
		}
		sockets[name] = fd
	}
	listener, err := listenLoopback(layout.CapturePort)
	if err != nil {
		return nil, err
	}
	// This lets it accept connections that were made to other addresses than its own.
	if err := unix.SetsockoptInt(listener, unix.SOL_IP, unix.IP_TRANSPARENT, 1); err != nil {
		return nil, fmt.Errorf("the kernel refused a transparent socket: %w", err)
	}
	sockets[handshake.CaptureFile] = listener
	return sockets, nil
}
