// Package loopback sets up the one network device that a sandbox has, and opens the sockets
// that must be made beside it.
package loopback

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

// BringUp starts the device, and lets any account listen on any port, as a web server on 80.
func BringUp() error {
	if err := setUp(); err != nil {
		return fmt.Errorf("bring up the loopback interface: %w", err)
	}
	// The setting belongs to this network namespace.
	return os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
}

func setUp() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	device, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	device.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, device)
}

// Listen returns a TCP socket that listens on a port of localhost.
func Listen(port int) (int, error) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	if err := unix.Bind(socket, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port}); err != nil {
		return 0, err
	}
	return socket, unix.Listen(socket, unix.SOMAXCONN)
}

// CaptureSockets are the descriptors that package capture works with.
type CaptureSockets struct {
	// Route and Netfilter are netlink sockets of those families.
	Route, Netfilter int
	// Raw sends whole IP packets.
	Raw int
	// Listener has IP_TRANSPARENT, and listens on layout.CapturePort.
	Listener int
}

// OpenCaptureSockets opens them in this network namespace.
func OpenCaptureSockets() (s CaptureSockets, err error) {
	for _, kind := range []struct {
		name             string
		fd               *int
		family, protocol int
	}{
		{"route", &s.Route, unix.AF_NETLINK, unix.NETLINK_ROUTE},
		{"netfilter", &s.Netfilter, unix.AF_NETLINK, unix.NETLINK_NETFILTER},
		{"raw", &s.Raw, unix.AF_INET, unix.IPPROTO_RAW},
	} {
		if *kind.fd, err = unix.Socket(kind.family, unix.SOCK_RAW|unix.SOCK_CLOEXEC, kind.protocol); err != nil {
			return s, fmt.Errorf("the kernel refused a %s socket: %w", kind.name, err)
		}
	}
	if s.Listener, err = Listen(layout.CapturePort); err != nil {
		return s, err
	}
	// This lets it accept connections that were made to other addresses than its own.
	if err := unix.SetsockoptInt(s.Listener, unix.SOL_IP, unix.IP_TRANSPARENT, 1); err != nil {
		return s, fmt.Errorf("the kernel refused a transparent socket: %w", err)
	}
	return s, nil
}
