//go:build linux

package local_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
)

// The tests' servers are on the host's loopback, at addresses that a sandbox does not take for its own.
const (
	hostA = "127.0.0.2"
	hostB = "127.0.0.3"
)

func serve(t *testing.T, address string, certificate *tls.Certificate, handler http.HandlerFunc) string {
	listener, err := net.Listen("tcp", address+":0")
	check(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	if certificate == nil {
		server.Start()
	} else {
		server.TLS = &tls.Config{Certificates: []tls.Certificate{*certificate}}
		server.StartTLS()
	}
	t.Cleanup(server.Close)
	return server.URL
}

// trustedCertificate is for both hosts and the names, and is among the roots of later sandboxes' supervisors.
func trustedCertificate(t *testing.T, names ...string) *tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), DNSNames: names, IPAddresses: []net.IP{net.ParseIP(hostA), net.ParseIP(hostB)}}
	template.Subject.CommonName = "test"
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	roots := filepath.Join(t.TempDir(), "roots.pem")
	check(t, err)
	check(t, os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644))
	t.Setenv("SSL_CERT_FILE", roots)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

func TestEgressRulesChangeWhileItRuns(t *testing.T) {
	hello := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }
	a, b := "curl -sS --fail-with-body "+serve(t, hostA, nil, hello), "curl -sS --fail-with-body "+serve(t, hostB, nil, hello)
	h := newHost(t)
	sb := h.create(client.Spec{})
	sb.need("curl")
	sb.refuses(a, "abx refused 127.0.0.2: the address is loopback")
	sb.refuses(a+" --proxytunnel", "403")

	check(t, sb.SetNetwork(t.Context(), client.Network{Allow: []string{hostA}}))
	sb.expect(a+"; "+a+" --proxytunnel", "hellohello")
	sb.expect(a+" --noproxy '*'", "hello")
	sb.refuses(b+" --noproxy '*'", "connect")
	sb.refuses(b, "not on the sandbox's allow-list")
	if err := sb.SetNetwork(t.Context(), client.Network{Allow: []string{"not a host"}}); !errors.Is(err, contract.ErrInvalidArgument) {
		t.Errorf("a malformed rule: %v", err)
	}
	sb.fork(1)[0].expect(a, "hello")

	check(t, sb.SetNetwork(t.Context(), client.Network{Allow: []string{"127.0.0.0/8"}, Deny: []string{hostA}}))
	sb.expect(b, "hello")
	sb.refuses(a, `deny-list has "127.0.0.2"`)
	h.create(client.Spec{Network: client.Network{Off: true}}).refuses(a, "network is off")
}

func TestSecretCanBeUsedButNotRead(t *testing.T) {
	value, certificate := "sk-"+rand.Text(), trustedCertificate(t)
	received := make(chan string, 1)
	echo := func(w http.ResponseWriter, r *http.Request) {
		received <- r.Header.Get("Authorization")
		fmt.Fprint(w, "bad key: ", r.Header.Get("Authorization"))
	}
	bound, unbound := serve(t, hostA, certificate, echo), serve(t, hostB, certificate, echo)
	h := newHost(t)
	sb := h.create(client.Spec{
		Network: client.Network{Allow: []string{hostA, hostB}}, Secrets: []client.Secret{{Name: "API_KEY", Value: value, Hosts: []string{hostA}}},
	})
	sb.need("curl")
	const call = `curl -sS -H "Authorization: $API_KEY" -o reply `
	for _, caller := range []box{sb, sb.fork(1)[0]} {
		if caller.run(call + bound); <-received != value {
			t.Error("the bound host did not get the secret")
		}
		caller.expect("cat reply", "bad key: "+strings.Repeat("*", len(value)))
	}
	if sb.run(call + unbound); <-received != sb.run("echo $API_KEY") {
		t.Error("the unbound host did not get the placeholder")
	}

	sb.run("sleep 600 >/dev/null 2>&1 &")
	sb.snapshot()
	if everything := sb.run("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /.abx/*.pem /etc/* 2>&1 || true", asRoot); strings.Contains(everything, value) {
		t.Error("the secret can be read inside")
	}
	// These are all the files that it can write, and those of the supervisor.
	check(t, filepath.WalkDir(h.home, func(path string, entry fs.DirEntry, _ error) error {
		if content, _ := os.ReadFile(path); entry.Type().IsRegular() && bytes.Contains(content, []byte(value)) {
			t.Errorf("the secret is in %s", path)
		}
		return nil
	}))
	// The two supervisors come first, and show that the search would find it.
	for i, pid := range h.processes() {
		if found, searched := memoryHolds(pid, value); searched && found != (i < 2) {
			t.Errorf("process number %d holds the secret: %v", i, found)
		}
	}
}

func memoryHolds(pid int, value string) (found, searched bool) {
	regions, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	if err != nil {
		return false, false
	}
	defer memory.Close()
	for region := range strings.Lines(string(regions)) {
		var start, end int64
		var access string
		if _, _ = fmt.Sscanf(region, "%x-%x %s", &start, &end, &access); strings.HasPrefix(access, "rw") {
			content := make([]byte, end-start)
			_, _ = io.ReadFull(io.NewSectionReader(memory, start, end-start), content)
			found = found || bytes.Contains(content, []byte(value))
		}
	}
	return found, true
}
