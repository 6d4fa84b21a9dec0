//go:build linux

package local_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// noProxy begins a line whose programs see no proxy variable.
const noProxy = "unset HTTP_PROXY HTTPS_PROXY http_proxy https_proxy NODE_USE_ENV_PROXY; "

// talk returns a line that sends a word over TCP and prints what comes back.
func talk(host string, port int) string {
	return fmt.Sprintf("exec 3<>/dev/tcp/%s/%d && echo word >&3 && head -1 <&3", host, port)
}

func (b box) expectRecorded(what string) {
	b.t.Helper()
	if recorded := b.events(provider.EventRefused); !strings.Contains(recorded, what) {
		b.t.Errorf("%q is not among the refusals:\n%s", what, recorded)
	}
}

func TestProgramsThatKnowNoProxy(t *testing.T) {
	newResolver(t, map[string]string{"outside.test": outsideA})
	web := strings.Replace(serve(t, outsideA, nil, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }), outsideA, "outside.test", 1)
	git, repositories := testbed.Need(t, "git"), t.TempDir()
	prepare := exec.Command("sh", "-ec", "git init -q project; cd project; echo cloned >README; git add .; git -c user.name=t -c user.email=t@example.test commit -qm first")
	prepare.Dir = repositories
	check(t, prepare.Run())
	gitPort := portOf(serveTCP(t, outsideA+":0", func(conn net.Conn) {
		daemon := exec.Command(git, "daemon", "--inetd", "--export-all", "--base-path="+repositories)
		daemon.Stdin, daemon.Stdout = conn, conn
		_ = daemon.Run()
	}))

	sb := newHost(t).create(client.Spec{Network: client.Network{Allow: []string{"outside.test"}}})
	sb.need("getent", "git", "node", "java")
	sb.expect("getent hosts outside.test | xargs; getent ahostsv4 outside.test | head -1 | cut -d' ' -f1", outsideA+" outside.test\n"+outsideA)
	sb.expect(fmt.Sprintf("git clone -q git://outside.test:%d/project; cat project/README", gitPort), "cloned")
	sb.expect(`node -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log)' `+web, "hello")
	check(t, sb.Files().Write(t.Context(), "Fetch.java", strings.NewReader(`import java.net.*; import java.net.http.*;
		class Fetch { public static void main(String[] args) throws Exception {
			var request = HttpRequest.newBuilder(URI.create(args[0])).build();
			System.out.println(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
		} }`)))
	sb.expect("java -XX:TieredStopAtLevel=1 Fetch.java "+web, "hello")
}

func TestRulesHoldWithoutTheProxy(t *testing.T) {
	inEveryMode(t, func(t *testing.T, mode client.Spec) {
		names := newResolver(t, map[string]string{"db.test": outsideA, "other.test": outsideB, "inner.test": hostA})
		allowed, inner := portOf(serveTCP(t, outsideA+":0", echoLines)), portOf(serveTCP(t, hostA+":0", echoLines))
		unlisted := func(net.Conn) { t.Error("a server that the rules refuse was reached") }
		serveTCP(t, outsideA+":22", unlisted)
		serveTCP(t, fmt.Sprint(outsideB, ":", allowed), unlisted)
		mode.Network.Allow = []string{fmt.Sprint("db.test:", allowed), "db.test:7", "inner.test", hostA}
		sb := newHost(t).create(mode)
		sb.need("bash", "getent", "curl")

		sb.expect(talk("db.test", allowed), "word")
		sb.expect(talk("inner.test", inner), "word")
		// connect itself fails, both by a rule and where nothing listens.
		sb.refuses("echo >/dev/tcp/db.test/22", "Connection refused")
		sb.expectRecorded("port 22 of db.test (" + outsideA + "): it is not on the sandbox's allow-list")
		sb.refuses("echo >/dev/tcp/db.test/7", "Connection refused")
		sb.refuses(talk(outsideB, allowed), "Connection refused")
		sb.refuses("curl -sS --fail-with-body http://db.test:22", "not on the sandbox's allow-list")
		sb.refuses("exec 3<>/dev/udp/db.test/123; echo time >&3; head -1 <&3", "Connection refused")
		sb.expectRecorded("port 123 of db.test: UDP is not carried")

		sb.refuses(talk("stolen-1.other.test", allowed), "not known")
		sb.refuses("curl -sS --fail-with-body http://stolen-2.other.test", "allow-list")
		// Naming another name server, even the host's own, reaches only the sandbox's.
		sb.run(`exec 3<>/dev/udp/` + outsideB + `/53; printf '\0\1\1\0\0\1\0\0\0\0\0\0\10stolen-3\4test\0\0\1\0\1' >&3; head -c 4 <&3 >/dev/null`)
		sb.expectRecorded("the lookup of stolen-3.test: it is not on the sandbox's allow-list")
		if names.heardOf("stolen") || !names.heardOf("db.test") {
			t.Errorf("the resolver was asked for %v", names.asked)
		}
	})
}

func TestChangedRuleEndsAPlainConnection(t *testing.T) {
	newResolver(t, map[string]string{"kept.test": outsideA, "cut.test": outsideB})
	kept, cut := portOf(serveTCP(t, outsideA+":0", echoLines)), portOf(serveTCP(t, outsideB+":0", echoLines))
	sb := newHost(t).create(client.Spec{})
	sb.need("bash")
	cmd := sb.Command(t.Context(), "bash", "-c", fmt.Sprintf(`exec 3<>/dev/tcp/kept.test/%d 4<>/dev/tcp/cut.test/%d 2>&1
		echo open; cat <&4; echo still >&3; head -1 <&3`, kept, cut))
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	output := bufio.NewReader(stdout)
	if line, err := output.ReadString('\n'); line != "open\n" {
		t.Fatalf("%q: %v", line, err)
	}
	check(t, sb.SetNetwork(t.Context(), client.Network{Deny: []string{fmt.Sprint("cut.test:", cut)}}))
	// A reset, so that the program does not take what it has for the whole.
	if rest, _ := io.ReadAll(output); !strings.HasSuffix(string(rest), "Connection reset by peer\nstill\n") {
		t.Errorf("then came %q", rest)
	}
	check(t, cmd.Wait())
}

func TestStreamsArriveWholeAndHalfClose(t *testing.T) {
	needWorld(t)
	const size = 48 << 20
	content := func() io.Reader { return io.LimitReader(mathrand.NewChaCha8([32]byte{}), size) }
	want := sha256.New()
	_, _ = io.Copy(want, content())
	// The server sends first, then reads to the end, and only then answers with what it read.
	port := portOf(serveTCP(t, outsideA+":0", func(conn net.Conn) {
		_, _ = io.Copy(conn, content())
		got := sha256.New()
		_, _ = io.Copy(got, conn)
		fmt.Fprintf(conn, "%x", got.Sum(nil))
	}))
	sb := newHost(t).create(client.Spec{})
	sb.need("perl")
	sb.expect(fmt.Sprintf(`perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new("%s:%d") or die $!; read($s, $all, %d); print $s $all; $s->shutdown(1); print <$s>'`,
		outsideA, port, size), fmt.Sprintf("%x", want.Sum(nil)))

	echo := portOf(serveTCP(t, outsideA+":0", echoLines))
	sb.expect(fmt.Sprintf(`perl -MIO::Socket::INET -e '@all = map { IO::Socket::INET->new(PeerAddr => "%s:%d", Blocking => 0) or die $! } 1..300;
		for $s (@all) { $s->blocking(1); print $s "1\n"; $sum += <$s> } print $sum'`, outsideA, echo), "300")
}

func TestSecretWorksWithoutTheProxyVariables(t *testing.T) {
	newResolver(t, map[string]string{"api.test": outsideA, "twin.test": outsideA})
	value, received := "sk-"+rand.Text(), make(chan string, 1)
	server := serve(t, outsideA, trustedCertificate(t, "api.test", "twin.test"), func(_ http.ResponseWriter, r *http.Request) {
		received <- r.Header.Get("Authorization")
	})
	sb := newHost(t).create(client.Spec{Secrets: []client.Secret{{Name: "API_KEY", Value: value, Hosts: []string{"api.test"}}}})
	sb.need("node", "curl")
	sb.run(noProxy + `node -e 'fetch(process.argv[1], {headers: {Authorization: process.env.API_KEY}})' ` + strings.Replace(server, outsideA, "api.test", 1))
	if <-received != value {
		t.Error("the bound host did not get the secret")
	}
	sb.run(noProxy + `curl -sS -H "Authorization: $API_KEY" ` + strings.Replace(server, outsideA, "twin.test", 1))
	if <-received == value {
		t.Error("another name at the same address got the secret")
	}
}

func TestHostPort(t *testing.T) {
	shown, other := portOf(serveTCP(t, "127.0.0.1:0", echoLines)), portOf(serveTCP(t, "127.0.0.1:0", echoLines))
	h := newHost(t)
	h.create(client.Spec{}).refuses(talk("localhost", shown), "Connection refused")
	sb := h.create(client.Spec{Network: client.Network{Off: true, HostPorts: []int{shown}}})
	sb.need("bash")
	sb.expect(talk("localhost", shown), "word")
	sb.refuses(talk("localhost", other), "Connection refused")
	sb.fork(1)[0].expect(talk("127.0.0.1", shown), "word")

	check(t, sb.SetNetwork(t.Context(), client.Network{HostPorts: []int{other}}))
	sb.expect(talk("localhost", other), "word")
	sb.refuses(talk("localhost", shown), "Connection refused")
	testbed.ExpectError(t, sb.SetNetwork(t.Context(), client.Network{HostPorts: []int{65536}}), contract.ErrInvalidArgument, "65536")
}

// listenInside starts a server that answers every request with its port.
func (b box) listenInside(address string, port int) {
	b.t.Helper()
	b.need("perl")
	b.run(fmt.Sprintf(`perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalAddr => "%s:%d", Listen => 9) or die $!; fork and exit; close STDOUT; close STDERR;
		while ($c = $s->accept) { while (<$c>) { last if /^\r$/ } print $c "HTTP/1.0 200 OK\r\n\r\n%[2]d"; close $c }'`, address, port))
}

// fetchPort returns the whole reply to a request through Dial.
func (b box) fetchPort(port int, path string) string {
	b.t.Helper()
	conn, err := b.Dial(b.t.Context(), port)
	check(b.t, err)
	defer conn.Close()
	fmt.Fprintf(conn, "GET %s HTTP/1.0\r\nHost: localhost\r\n\r\n", path)
	reply, err := io.ReadAll(conn)
	check(b.t, err)
	return string(reply)
}

func TestOwnServerAnswersByEveryName(t *testing.T) {
	for _, network := range []client.Network{{}, {Off: true}} {
		sb := newHost(t).create(client.Spec{Network: network})
		sb.need("curl")
		sb.listenInside("0.0.0.0", 8000)
		sb.listenInside("127.0.0.9", 8001)
		for _, host := range []string{"0.0.0.0", "$(cat /etc/hostname)", "localhost", "app.localhost", "198.18.0.1"} {
			sb.expect("curl -sS http://"+host+":8000", "8000")
		}
		sb.expect(noProxy+"curl -sS http://127.0.0.9:8001", "8001")
	}
}

func TestWorkloadMayHaveTheServersPorts(t *testing.T) {
	h := newHost(t)
	sb := h.create(client.Spec{})
	if reply := sb.fetchPort(9000, "/health"); !strings.Contains(reply, "Abx-Version") {
		t.Errorf("while the workload does not listen, port 9000 says %q", reply)
	}
	sb.refuses("echo >/dev/tcp/localhost/9000", "Connection refused")
	for _, port := range []int{9000, 9001, 3128} {
		sb.listenInside("0.0.0.0", port)
		if reply := sb.fetchPort(port, "/"); !strings.HasSuffix(reply, fmt.Sprint("\n", port)) {
			t.Errorf("port %d says %q", port, reply)
		}
	}
	sb.expect("abx-server healthcheck && echo ok", "ok")

	callable := h.create(client.Spec{Policy: []byte(`{"version": 1, "auth": {"allow_anonymous": true}}`)})
	callable.need("curl")
	callable.expect("curl -s -o /dev/null -w '%{http_code}' localhost:9000/capabilities", "200")
}

func init() {
	roles["create without netfilter"] = func(ctx context.Context) error {
		if err := denyNetfilter(); err != nil {
			return err
		}
		sb, err := client.Create(ctx, client.Spec{Network: client.Network{Allow: []string{hostA}}})
		if err != nil {
			return err
		}
		fmt.Print(sb.ID())
		return nil
	}
}

// denyNetfilter makes this process, and all that it starts, see a kernel that has no netfilter.
func denyNetfilter() error {
	const load, equals, finish = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_RET
	program := []unix.SockFilter{
		{Code: load, K: 0}, {Code: equals, K: unix.SYS_SOCKET, Jf: 5},
		{Code: load, K: 16}, {Code: equals, K: unix.AF_NETLINK, Jf: 3},
		{Code: load, K: 32}, {Code: equals, K: unix.NETLINK_NETFILTER, Jf: 1},
		{Code: finish, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPROTONOSUPPORT)},
		{Code: finish, K: unix.SECCOMP_RET_ALLOW},
	}
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	header := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&header))); errno != 0 {
		return os.NewSyscallError("seccomp", errno)
	}
	return nil
}

func TestKernelWithoutNetfilterLeavesTheProxyAndSaysSo(t *testing.T) {
	h := newHost(t)
	h.needSandboxes()
	id, err := h.play("create without netfilter").Output()
	check(t, err)
	connected, err := h.Connect(t.Context(), string(id))
	check(t, err)
	defer connected.Close()
	info, err := connected.Info(t.Context())
	check(t, err)
	if said := strings.Join(info.Warnings, "\n"); !strings.Contains(said, "HTTP_PROXY") || !strings.Contains(said, "netfilter socket") || !strings.Contains(said, "modprobe") {
		t.Errorf("the warnings are %q", said)
	}
	sb := box{connected, t}
	sb.need("curl", "bash")
	sb.expect("curl -sS "+serve(t, hostA, nil, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }), "hello")
	sb.refuses(talk(outsideA, 80), "Network is unreachable")
	testbed.ExpectError(t, sb.SetNetwork(t.Context(), client.Network{HostPorts: []int{80}}), contract.ErrFeatureNotSupported, "modprobe")
}
