//go:build linux && !race

package soak

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// outside is reserved for documentation, and a supervisor takes it for the public internet. In the
// tests' network namespace it leads to their own servers.
const outside = "203.0.113.10"

// internet is a name server that gives every name the address outside, and three servers that echo.
type internet struct {
	allowed, refused, hostPort *echoServer
	leakedNames                atomic.Int64
}

func newInternet(t *testing.T) *internet {
	needNamespaces(t)
	testbed.Need(t, "bash")
	if said, err := exec.Command(testbed.Need(t, "ip"), "route", "replace", "local", outside, "dev", "lo").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, said)
	}
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"} {
		t.Setenv(name, "") // such a proxy is not in this namespace
	}
	const resolvConf = "/etc/resolv.conf"
	ours := filepath.Join(t.TempDir(), "resolv.conf")
	check(t, os.WriteFile(ours, []byte("nameserver 127.0.0.1\n"), 0o644))
	check(t, unix.Mount(ours, resolvConf, "", unix.MS_BIND, ""))
	t.Cleanup(func() { check(t, unix.Unmount(resolvConf, unix.MNT_DETACH)) })

	w := &internet{allowed: newEchoServer(t, outside), refused: newEchoServer(t, outside), hostPort: newEchoServer(t, "127.0.0.1")}
	socket := must(net.ListenPacket("udp", "127.0.0.1:53"))
	t.Cleanup(func() { socket.Close() })
	go func() {
		query := make([]byte, 1500)
		for {
			n, asker, err := socket.ReadFrom(query)
			if err != nil {
				return
			}
			_, _ = socket.WriteTo(w.answer(query[:n]), asker)
		}
	}()
	return w
}

func (w *internet) answer(query []byte) []byte {
	var message dnsmessage.Message
	if message.Unpack(query) != nil || len(message.Questions) != 1 {
		return nil
	}
	question := message.Questions[0]
	if strings.Contains(question.Name.String(), "refused") {
		w.leakedNames.Add(1)
	}
	message.Response, message.RecursionAvailable, message.Additionals = true, true, nil
	if question.Type == dnsmessage.TypeA {
		header := dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}
		message.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: netip.MustParseAddr(outside).As4()}}}
	}
	return must(message.Pack())
}

type echoServer struct {
	port     int
	accepted atomic.Int64
}

func newEchoServer(t *testing.T, address string) *echoServer {
	listener := must(net.Listen("tcp", address+":0"))
	t.Cleanup(func() { listener.Close() })
	s := &echoServer{port: listener.Addr().(*net.TCPAddr).Port}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			s.accepted.Add(1)
			go func() {
				defer conn.Close()
				// The wrapper prevents splice, whose pool of pipes would look like descriptors that are left.
				_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
			}()
		}
	}()
	return s
}

func (w *internet) spec() client.Spec {
	return client.Spec{Lifetime: time.Hour, Network: client.Network{
		Allow: []string{fmt.Sprint("*.allowed.test:", w.allowed.port)}, HostPorts: []int{w.hostPort.port},
	}}
}

// visit makes two connections that the rules allow and four that they refuse. Its names are new, so no cache knows them.
// bash dials by itself, and knows no proxy.
func (w *internet) visit(t *testing.T, sb *client.Sandbox, n int) error {
	return bash(t.Context(), sb, "", fmt.Sprintf(`
		talks() { { echo %[1]d >&3 && read -r word <&3 && [[ $word == %[1]d ]]; } 3<>/dev/tcp/$1/$2; }
		talks n%[1]d.allowed.test %[2]d
		talks localhost %[4]d
		refused "not known" talks n%[1]d.refused.test %[2]d
		refused "Connection refused" talks n%[1]d.allowed.test %[3]d
		refused "Connection refused" talks %[5]s %[3]d
		refused "Connection refused" talks localhost %[3]d`, n, w.allowed.port, w.refused.port, w.hostPort.port, outside))
}

func (w *internet) expect(t *testing.T, allowed, hostPort int) {
	got := [4]int64{w.allowed.accepted.Load(), w.hostPort.accepted.Load(), w.refused.accepted.Load(), w.leakedNames.Load()}
	if want := [4]int64{int64(allowed), int64(hostPort)}; got != want {
		t.Errorf("the allowed server, the host port, the refused server and refused names count %v, and not %v", got, want)
	}
}

// Each sandbox is killed with a connection open, which its server must see closed.
func TestNetworkCycles(t *testing.T) {
	w, count := newInternet(t), size(16, 1000)
	h, ctx := newHost(t, t.TempDir()), t.Context()
	together(t, count, func(n int) error {
		sb, err := h.Create(ctx, w.spec())
		if err != nil {
			return err
		}
		hold := fmt.Sprintf("exec 3<>/dev/tcp/held.allowed.test/%d; echo >&3; read -r <&3; sleep 600 >/dev/null 2>&1 &", w.allowed.port)
		return errors.Join(w.visit(t, sb, n), bash(ctx, sb, "", hold), sb.Kill(ctx))
	})
	w.expect(t, 2*count, count)
	t.Logf("%d sandboxes", count)
}

func TestManyConnections(t *testing.T) {
	w, count := newInternet(t), size(40, 4000)
	h, ctx := newHost(t, t.TempDir()), t.Context()
	sb := must(h.Create(ctx, w.spec()))
	run := func(from, count int) (peak float64) {
		together(t, count, func(n int) error {
			if n%10 == 0 { // the same rules again must disturb no connection
				if err := sb.SetNetwork(ctx, w.spec().Network); err != nil {
					return err
				}
			}
			return w.visit(t, sb, from+n)
		})
		for _, pid := range others() {
			mib, _ := testbed.ProcessMiB(pid, "status", "VmHWM") // a command may be ending
			peak += mib
		}
		return peak
	}
	early, late := run(0, count/5), run(count/5, count-count/5)
	w.expect(t, count, count)
	// The supervisor is in this namespace, so a connection that it has not closed shows here.
	settle(t, func() error { return none(openConnections()) })
	check(t, sb.Kill(ctx))
	t.Logf("%d allowed and %d refused; the peak of supervisor and server was %.0f MiB after a fifth, and %.0f MiB at the end", 2*count, 4*count, early, late)
	if *full && late > 1.5*early {
		t.Error("want a growth of at most 1.5")
	}
}

// openConnections are those of this network namespace that a process still holds.
func openConnections() (lines []string) {
	const listening = "0A"
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table) // IPv6 may be off
		for line := range strings.Lines(string(text)) {
			fields := strings.Fields(line)
			if state, inode := fields[3], fields[9]; fields[0] != "sl" && state != listening && inode != "0" {
				lines = append(lines, line)
			}
		}
	}
	return lines
}
