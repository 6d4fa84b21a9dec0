// Package containertest has the checks that the Docker and Kubernetes providers share.
package containertest

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// Create makes a BusyBox sandbox whose commands run as root, and kills it when the test ends.
type Create func(client.Spec) (*client.Sandbox, error)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func expect(t *testing.T, sb *client.Sandbox, line, want string) {
	t.Helper()
	result, err := sb.Shell(t.Context(), line)
	if got := strings.TrimSpace(string(result.Stdout)); err != nil || got != want {
		t.Errorf("%s: got %q, want %q: %v %s", line, got, want, err, result.Stderr)
	}
}

// Greeter listens at host, says "hello" on each connection and leaves it open. It returns its port.
func Greeter(t *testing.T, host string) string {
	listener := must(net.Listen("tcp", host+":0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				fmt.Fprintln(conn, "hello")
				_, _ = io.Copy(io.Discard, conn)
			}()
		}
	}()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

// secureServer serves HTTPS at host with a certificate that this process then trusts.
func secureServer(t *testing.T, host string, handler http.HandlerFunc) (address string) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{IPAddresses: []net.IP{net.ParseIP(host)}, NotAfter: time.Now().Add(time.Hour)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	roots := filepath.Join(t.TempDir(), "roots.pem")
	testbed.Check(t, os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	t.Setenv("SSL_CERT_FILE", roots)
	listener := must(tls.Listen("tcp", host+":0", &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}))
	t.Cleanup(func() { listener.Close() })
	go func() { _ = http.Serve(listener, handler) }()
	return listener.Addr().String()
}

// fetchAsSandbox sends $KEY through the sandbox's proxy, and trusts what the sandbox trusts. BusyBox verifies no certificate.
func fetchAsSandbox(t *testing.T, sb *client.Sandbox, target string) string {
	output := func(line string) []byte { return must(sb.Shell(t.Context(), line)).Stdout }
	proxy, roots := must(url.Parse(string(output("printf %s $HTTPS_PROXY")))), x509.NewCertPool()
	roots.AppendCertsFromPEM(output("cat $NODE_EXTRA_CA_CERTS"))
	transport := &http.Transport{
		Proxy: http.ProxyURL(proxy), TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return sb.Dial(ctx, must(strconv.Atoi(proxy.Port())))
		},
	}
	request := must(http.NewRequest(http.MethodGet, target, nil))
	request.Header.Set("Key", string(output("printf %s $KEY")))
	response, err := transport.RoundTrip(request)
	testbed.Check(t, err)
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}

// Gateway checks rules and a secret against servers at host, this machine's address as sandboxes see it.
// It returns the sandbox, whose network is then off. The test cannot be a parallel one.
func Gateway(t *testing.T, create Create, host string) *client.Sandbox {
	const value = "the-real-value"
	open, closed := Greeter(t, host), Greeter(t, host)
	api := secureServer(t, host, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Key") == value, " ", r.Header.Get("Key"))
	})
	_, err := create(client.Spec{Network: client.Network{Allow: []string{"not a host"}}})
	testbed.ExpectError(t, err, client.ErrInvalidArgument, "not a host")
	sb, err := create(client.Spec{
		Network: client.Network{Allow: []string{host + ":" + open, api}},
		Secrets: []client.Secret{{Name: "KEY", Value: value, Hosts: []string{api}}},
	})
	testbed.Check(t, err)

	dial := func(port string) string { return "nc " + host + " " + port + " </dev/null || echo refused" }
	expect(t, sb, dial(open), "hello")
	expect(t, sb, dial(closed), "refused")
	expect(t, sb, "nslookup -type=a unlisted.test | grep -c NXDOMAIN", "1")
	if got := fetchAsSandbox(t, sb, "https://"+api); got != "true "+strings.Repeat("*", len(value)) {
		t.Errorf("the secret's host says %q", got)
	}
	expect(t, sb, "grep -c BEGIN /.abx/authority.pem $SSL_CERT_FILE", "/.abx/authority.pem:1\n/.abx/ca-bundle.pem:2")
	expect(t, sb, "env | grep the-real-valu[e]; grep -ls the-real-valu[e] /.abx/* /launch/* /dev/shm/*; ps | grep __abx-gatewa[y]", "")
	expect(t, sb, "ip rule del pref 11 2>/dev/null || echo denied", "denied")
	expect(t, sb, "httpd -p 8080 -h /etc && wget -Y off -q -O /dev/null http://$(hostname):8080/passwd && echo own", "own")
	// Only the seal keeps that server from answering the outside.
	address := strings.TrimSpace(string(must(sb.Shell(t.Context(), `set -- $(ip -4 -o address show eth0); echo ${4%/*}`)).Stdout))
	must(net.Dial("tcp", address+":9000")).Close()
	if conn, err := net.DialTimeout("tcp", address+":8080", 500*time.Millisecond); err == nil {
		conn.Close()
		t.Error("a port of the sandbox answers past the gateway")
	}

	held := sb.Command(t.Context(), "nc", host, open)
	must(held.StdinPipe())
	output := must(held.StdoutPipe())
	testbed.Check(t, held.Start())
	must(bufio.NewReader(output).ReadString('\n'))
	testbed.ExpectError(t, sb.SetNetwork(t.Context(), client.Network{Deny: []string{"not a host"}}), client.ErrInvalidArgument)
	testbed.ExpectError(t, sb.SetNetwork(t.Context(), client.Network{HostPorts: []int{1}}), client.ErrFeatureNotSupported)
	testbed.Check(t, sb.SetNetwork(t.Context(), client.Network{Allow: []string{host + ":" + closed}}))
	_ = held.Wait() // the new rules end its connection
	expect(t, sb, dial(closed), "hello")
	testbed.Check(t, sb.SetNetwork(t.Context(), client.Network{Off: true}))
	expect(t, sb, dial(closed), "refused")
	return sb
}

// Usage checks that the figures follow what a sandbox does.
func Usage(t *testing.T, sb *client.Sandbox) {
	const mib = 1 << 20
	before := must(sb.Info(t.Context())).Usage
	if before == nil || before.MemoryBytes <= 0 || before.MemoryBytes > 128*mib || before.DiskBytes > 8*mib {
		t.Fatalf("a new sandbox uses %+v", before)
	}
	expect(t, sb, "head -c 20000000 /dev/urandom > /file; head -c 40000000 /dev/zero > /dev/shm/held; (ulimit -t 1; sh -c 'while :; do :; done'); echo done", "done")
	testbed.Eventually(t, "the figures rise", func() bool {
		now := must(sb.Info(t.Context())).Usage
		disk := now.DiskBytes - before.DiskBytes
		return now.CPUSeconds > before.CPUSeconds+0.9 && now.MemoryBytes > 38*mib && disk > 18*mib && disk < 22*mib
	})
}
