//go:build linux

package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	neturl "net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
)

const (
	// behindProxy is a host that only the test's proxy can find.
	behindProxy = "serve.invalid"
	// proxiedIDEnv names the sandbox for the child. Go reads the proxy variables once, so that is a process of its own.
	proxiedIDEnv = "TEST_PROXIED_SANDBOX"
)

func TestAPortIsReachedThroughHTTPSProxy(t *testing.T) {
	if id := os.Getenv(proxiedIDEnv); id != "" {
		countBytesInSandbox(t, id)
		return
	}
	ownHome(t)
	url, _ := startServe(t)
	sb := createThrough(t, clientOf(url, "ann"), client.Spec{})
	const counter = `import socket
listener = socket.create_server(("127.0.0.1", 7000))
while True:
    with listener.accept()[0] as conn:
        conn.sendall(b"%d" % len(conn.makefile("rb").read()))`
	orFail(0, sb.Command(t.Context(), "python3", "-c", counter).Detach())
	orFail(0, sb.WaitForPort(t.Context(), 7000))

	front, roots := tlsFront(t, url)
	proxy := httptest.NewServer(connectProxy(front))
	defer proxy.Close()
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), proxiedIDEnv+"="+sb.ID(), "SSL_CERT_FILE="+roots,
		"HTTPS_PROXY="+strings.Replace(proxy.URL, "//", "//me:hush@", 1), "NO_PROXY=", "no_proxy=")
	if output, err := child.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func countBytesInSandbox(t *testing.T, id string) {
	sb := orFail(clientOf("https://"+behindProxy, "ann").Connect(t.Context(), id))
	defer sb.Close()
	conn, err := sb.Dial(t.Context(), 7000)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	orFail(0, conn.SetReadDeadline(time.Now()))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a read past its deadline: %v", err)
	}
	orFail(0, conn.SetReadDeadline(time.Time{}))
	orFail(conn.Write(make([]byte, 100_000)))
	orFail(0, conn.(interface{ CloseWrite() error }).CloseWrite())
	if reply, err := io.ReadAll(conn); string(reply) != "100000" {
		t.Errorf("after a half-close the reply is %q: %v", reply, err)
	}
	if _, err := sb.Dial(t.Context(), 7001); !errors.Is(err, client.ErrConnection) || !strings.Contains(err.Error(), "Start a program") {
		t.Errorf("a closed port: %v", err)
	}
}

// tlsFront serves url as behindProxy. It returns its address, and a file with its certificate.
func tlsFront(t *testing.T, url string) (address, roots string) {
	key := orFail(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{DNSNames: []string{behindProxy}, NotAfter: time.Now().Add(time.Hour)}
	certificate := orFail(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	roots = filepath.Join(t.TempDir(), "roots.pem")
	putFile(t, roots, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})))

	front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(orFail(neturl.Parse(url))))
	front.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}}
	front.EnableHTTP2 = true
	front.TLS.NextProtos = []string{"h2", "http/1.1"}
	front.StartTLS()
	t.Cleanup(front.Close)
	return front.Listener.Addr().String(), roots
}

// connectProxy carries a CONNECT for behindProxy to address, and passes on no half-close.
func connectProxy(address string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		const meHush = "Basic bWU6aHVzaA=="
		if r.Method != http.MethodConnect || r.Host != behindProxy+":443" || r.Header.Get("Proxy-Authorization") != meHush {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		far := orFail(net.Dial("tcp", address))
		defer far.Close()
		near, _, err := http.NewResponseController(w).Hijack()
		orFail(0, err)
		defer near.Close()
		orFail(io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n"))
		go func() {
			_, _ = io.Copy(far, near)
			far.Close()
		}()
		_, _ = io.Copy(near, far)
	})
}
