//go:build linux

package local_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// worldEnv is set when the tests run in mount and network namespaces of their own.
const worldEnv = "ABX_TEST_OWN_WORLD"

// In that world these addresses, which are reserved for documentation, lead to the tests' own
// servers. A sandbox's supervisor takes them for the public internet. No packet can leave.
const (
	outsideRange = "203.0.113.0/24"
	outsideA     = "203.0.113.10"
	outsideB     = "203.0.113.11"
)

// inOwnWorld runs the tests, if root started them, in namespaces where they can have a name
// server, public addresses and subordinate ids for nobody, and leave the machine's own alone.
type inOwnWorld struct{ m *testing.M }

func (w inOwnWorld) Run() int {
	switch os.Getenv(worldEnv) {
	case "":
		if status, entered := enterWorld(); entered {
			return status
		}
	case "new":
		if err := furnishWorld(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
	}
	return w.m.Run()
}

func enterWorld() (status int, entered bool) {
	if _, err := exec.LookPath("ip"); err != nil || os.Geteuid() != 0 {
		return 0, false
	}
	self, _ := os.Executable()
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.Env = os.Stdout, os.Stderr, append(os.Environ(), worldEnv+"=new")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET, Pdeathsig: unix.SIGKILL}
	if cmd.Start() != nil {
		return 0, false // as in a container whose root may not make namespaces
	}
	_ = cmd.Wait()
	return cmd.ProcessState.ExitCode(), true
}

func furnishWorld() error {
	setUp := "ip link set lo up && ip route add local " + outsideRange + " dev lo && echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start"
	if output, err := exec.Command("sh", "-c", setUp).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	for path, content := range map[string]string{
		"/etc/resolv.conf": "nameserver 127.0.0.1\n", "/etc/subuid": "nobody:500000:65536\n", "/etc/subgid": "nobody:600000:65536\n",
	} {
		if err := cover(path, content); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"} {
		_ = os.Unsetenv(name) // such a proxy is not in this world
	}
	return os.Setenv(worldEnv, "furnished")
}

// cover shows other content at a path, in this mount namespace.
func cover(path, content string) error {
	file, err := os.CreateTemp("", "cover")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if _, err := file.WriteString(content); err != nil {
		return err
	}
	if err := file.Chmod(0o644); err != nil {
		return err
	}
	return unix.Mount(file.Name(), path, "", unix.MS_BIND, "")
}

// showAt mounts a file or a directory at a new path for the length of a test, and returns that path.
func showAt(t testing.TB, source, target string) string {
	info, err := os.Stat(source)
	check(t, err)
	if info.IsDir() {
		check(t, os.Mkdir(target, 0o755))
	} else {
		check(t, os.WriteFile(target, nil, 0o644))
	}
	check(t, unix.Mount(source, target, "", unix.MS_BIND, ""))
	check(t, unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	t.Cleanup(func() { _ = unix.Unmount(target, unix.MNT_DETACH) })
	return target
}

func needWorld(t testing.TB) {
	t.Helper()
	if os.Getenv(worldEnv) == "" {
		testbed.Missing(t, "this test needs a network of its own, so root must start it, with iproute2 installed")
	}
}

// resolver is the name server of the tests' world.
type resolver struct {
	mu    sync.Mutex
	asked []string
}

// newResolver gives each name its address, and knows no other.
func newResolver(t testing.TB, addresses map[string]string) *resolver {
	needWorld(t)
	socket, err := net.ListenPacket("udp", "127.0.0.1:53")
	check(t, err)
	t.Cleanup(func() { socket.Close() })
	r := &resolver{}
	go func() {
		buffer := make([]byte, 1500)
		for {
			n, client, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = socket.WriteTo(r.answer(buffer[:n], addresses), client)
		}
	}()
	return r
}

func (r *resolver) answer(query []byte, addresses map[string]string) []byte {
	var message dnsmessage.Message
	if message.Unpack(query) != nil || len(message.Questions) != 1 {
		return nil
	}
	question := message.Questions[0]
	name := strings.TrimSuffix(question.Name.String(), ".")
	r.mu.Lock()
	r.asked = append(r.asked, name)
	r.mu.Unlock()
	message.Response, message.RecursionAvailable, message.Additionals = true, true, nil
	if address, known := addresses[name]; !known {
		message.RCode = dnsmessage.RCodeNameError
	} else if question.Type == dnsmessage.TypeA {
		header := dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}
		message.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: netip.MustParseAddr(address).As4()}}}
	}
	reply, _ := message.Pack()
	return reply
}

// heardOf reports whether any query has had the word in it.
func (r *resolver) heardOf(word string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.asked, func(name string) bool { return strings.Contains(name, word) })
}

// serveTCP handles each connection to an address, and closes it afterwards.
func serveTCP(t testing.TB, address string, handle func(net.Conn)) net.Listener {
	listener, err := net.Listen("tcp", address)
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return listener
}

func echoLines(conn net.Conn) { _, _ = io.Copy(conn, conn) }

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }
