package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/relay"
)

const realKey = "sk-real-0123456789"

// loopbackWorld resolves every name to the test's own servers.
func loopbackWorld() World {
	world := Host()
	world.Lookup = func(context.Context, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
	}
	world.Upstream = func(*http.Request) (*url.URL, error) { return nil, nil }
	return world
}

func serveProxy(t *testing.T, proxy *Proxy, roots *x509.CertPool) (*http.Client, string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = proxy.Serve(listener) }()
	transport := &http.Transport{
		Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: listener.Addr().String()}), TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true,
	}
	t.Cleanup(func() {
		transport.CloseIdleConnections()
		listener.Close()
	})
	return &http.Client{Transport: transport}, listener.Addr().String()
}

// as returns a test server's URL under a name that its certificate has.
func as(server *httptest.Server, name string) string {
	return strings.Replace(server.URL, "127.0.0.1", name, 1)
}

func fetch(t *testing.T, client *http.Client, target string, edit func(*http.Request)) (*http.Response, string) {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, target, nil)
	if edit != nil {
		edit(request)
	}
	response, err := client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response, string(body)
}

func TestSecretGoesOnlyToItsHostOverTLS(t *testing.T) {
	received := make(chan *http.Request, 1)
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		received <- r
		w.Header().Set("Echo", r.Header.Get("Authorization"))
		fmt.Fprint(w, r.Header.Get("Authorization"))
	})
	secure, plain := httptest.NewTLSServer(echo), httptest.NewServer(echo)
	defer secure.Close()
	defer plain.Close()
	secrets, err := NewSecrets([]*controlv1.Secret{{Name: "KEY", Value: realKey + "\r\n", Hosts: []string{"api.example.com"}}})
	if err != nil {
		t.Fatal(err)
	}
	world, roots := loopbackWorld(), x509.NewCertPool()
	roots.AddCert(secure.Certificate())
	world.TLS = &tls.Config{RootCAs: roots.Clone()}
	roots.AppendCertsFromPEM(secrets.Certificate())
	client, _ := serveProxy(t, New(world, mustRules(t, "127.0.0.1", ""), secrets), roots)
	bearer := func(r *http.Request) { r.Header.Set("Authorization", "Bearer "+Placeholder("KEY")) }

	response, body := fetch(t, client, as(secure, "api.example.com")+"/?q="+Placeholder("KEY")+";x", bearer)
	if r := <-received; r.Header.Get("Authorization") != "Bearer "+realKey || r.URL.RawQuery != "q="+Placeholder("KEY")+";x" {
		t.Errorf("the bound host got %q and the query %q", r.Header.Get("Authorization"), r.URL.RawQuery)
	}
	if masked := "Bearer " + strings.Repeat("*", len(realKey)); body != masked || response.Header.Get("Echo") != masked || response.ProtoMajor != 2 {
		t.Errorf("the echo came back as %q and %q over %s", body, response.Header.Get("Echo"), response.Proto)
	}

	_, body = fetch(t, client, as(secure, "api.example.com"), func(r *http.Request) { r.SetBasicAuth("git", Placeholder("KEY")) })
	if _, password, _ := (<-received).BasicAuth(); password != realKey || strings.Trim(body, "*") != "Basic " {
		t.Errorf("Basic authentication sent %q and got back %q", password, body)
	}

	for _, target := range []string{as(secure, "other.example.com"), as(plain, "api.example.com")} {
		response, _ := fetch(t, client, target, bearer)
		if got := (<-received).Header.Get("Authorization"); got != "Bearer "+Placeholder("KEY") {
			t.Errorf("%s got %q", target, got)
		}
		if response.TLS != nil && !response.TLS.PeerCertificates[0].Equal(secure.Certificate()) {
			t.Errorf("the connection to %s was opened", target)
		}
	}

	response, _ = fetch(t, client, as(secure, "api.example.com"), func(r *http.Request) { bearer(r); r.Host = "other.example.com" })
	if response.StatusCode != http.StatusForbidden || len(received) != 0 {
		t.Errorf("a request under another Host got %s", response.Status)
	}

	world.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
	client, _ = serveProxy(t, New(world, mustRules(t, "127.0.0.1", ""), secrets), roots)
	if response, _ = fetch(t, client, as(secure, "api.example.com"), bearer); response.StatusCode != http.StatusBadGateway || len(received) != 0 {
		t.Errorf("a host with an untrusted certificate got %s", response.Status)
	}
}

func TestBadSecretIsRefusedWithoutItsValue(t *testing.T) {
	for _, secret := range []*controlv1.Secret{
		{Name: "A", Value: realKey}, {Name: "A", Value: realKey, Hosts: []string{"*"}},
		{Name: "A", Value: realKey + "\nInjected: 1", Hosts: []string{"a.test"}}, {Name: "A", Hosts: []string{"a.test"}},
	} {
		if _, err := NewSecrets([]*controlv1.Secret{secret}); !errors.Is(err, contract.ErrInvalidArgument) || strings.Contains(err.Error(), realKey) {
			t.Errorf("hosts %v: %v", secret.GetHosts(), err)
		}
	}
}

func FuzzMasker(f *testing.F) {
	f.Add("the key is secret, a secre", "secret")
	f.Add("aaabaab", "aab")
	f.Fuzz(func(t *testing.T, text, value string) {
		if value == "" || strings.Contains(value, "*") {
			return
		}
		want := strings.ReplaceAll(text, value, strings.Repeat("*", len(value)))
		for _, source := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			if got, err := io.ReadAll(&masker{ReadCloser: io.NopCloser(source), values: []string{value}}); err != nil || string(got) != want {
				t.Errorf("got %q, want %q: %v", got, want, err)
			}
		}
	})
}

// greeter speaks first, then repeats what it hears once the other side has finished.
func greeter(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				fmt.Fprintln(conn, "hello")
				heard, _ := io.ReadAll(conn)
				_, _ = conn.Write(heard)
			}()
		}
	}()
	return listener.Addr().String()
}

func connectThrough(t *testing.T, proxy, target string) (*net.TCPConn, *bufio.Reader, string) {
	t.Helper()
	conn, err := net.Dial("tcp", proxy)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", target)
	reader := bufio.NewReader(conn)
	response, err := http.ReadResponse(reader, &http.Request{Method: http.MethodConnect})
	if err != nil {
		t.Fatal(err)
	}
	if response.StatusCode == http.StatusOK {
		if greeting, err := reader.ReadString('\n'); greeting != "hello\n" {
			t.Fatalf("the greeting is %q: %v", greeting, err)
		}
	}
	return conn.(*net.TCPConn), reader, response.Status
}

func TestTunnel(t *testing.T) {
	target := greeter(t)
	// Being bound to a secret must not disturb a protocol other than TLS.
	secrets, _ := NewSecrets([]*controlv1.Secret{{Name: "KEY", Value: realKey, Hosts: []string{"127.0.0.1"}}})
	proxy := New(loopbackWorld(), mustRules(t, "127.0.0.1", ""), secrets)
	_, address := serveProxy(t, proxy, nil)

	conn, reader, _ := connectThrough(t, address, target)
	proxy.SetRules(mustRules(t, "127.0.0.0/8", ""))
	fmt.Fprint(conn, "last words")
	_ = conn.CloseWrite()
	if heard, err := io.ReadAll(reader); string(heard) != "last words" {
		t.Errorf("after a half-close: %q, %v", heard, err)
	}

	_, reader, _ = connectThrough(t, address, target)
	proxy.SetRules(&Rules{off: true})
	if _, err := reader.ReadByte(); err == nil {
		t.Error("a tunnel outlived the rule that allowed it")
	}
	if _, _, status := connectThrough(t, address, target); status != "403 abx refused 127.0.0.1: the sandbox's network is off" {
		t.Errorf("the refusal is %q", status)
	}
}

func TestUpstreamProxy(t *testing.T) {
	target := greeter(t)
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") != "Basic bWU6cHc=" {
			w.WriteHeader(http.StatusProxyAuthRequired)
		} else if r.Method != http.MethodConnect {
			fmt.Fprint(w, "upstream got ", r.URL)
		} else if remote, err := net.Dial("tcp", target); err == nil && r.Host == "far.test:22" {
			conn, _, _ := http.NewResponseController(w).Hijack()
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
			relay.Join(relay.End{Conn: conn}, relay.End{Conn: remote})
		}
	}))
	defer upstream.Close()
	world := loopbackWorld()
	world.Lookup = func(context.Context, string) ([]netip.Addr, error) { return nil, errors.New("no such host") }
	world.Upstream = http.ProxyURL(&url.URL{Scheme: "http", User: url.UserPassword("me", "pw"), Host: upstream.Listener.Addr().String()})
	client, address := serveProxy(t, New(world, mustRules(t, "far.test", ""), nil), nil)

	if _, body := fetch(t, client, "http://far.test/page", nil); body != "upstream got http://far.test/page" {
		t.Errorf("plain HTTP: %q", body)
	}
	if _, _, status := connectThrough(t, address, "far.test:22"); !strings.HasPrefix(status, "200") {
		t.Errorf("CONNECT: %s", status)
	}
	if response, body := fetch(t, client, "http://other.test/", nil); response.StatusCode != http.StatusForbidden || !strings.Contains(body, notListed) {
		t.Errorf("an unlisted host: %s %q", response.Status, body)
	}
}
