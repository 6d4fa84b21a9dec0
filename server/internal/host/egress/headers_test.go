package egress

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

func rulesSetting(t *testing.T, host, value string) *Rules {
	t.Helper()
	rules := mustRules(t, "127.0.0.1", "")
	if err := rules.AddRequestRules([]*controlv1.RequestRule{{Host: host, Headers: map[string]string{"x-token": value}}}); err != nil {
		t.Fatal(err)
	}
	return rules
}

func TestRequestRulesSetHeadersForTheirHostAlone(t *testing.T) {
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header["X-Token"]) })
	secure, plain := httptest.NewTLSServer(echo), httptest.NewServer(echo)
	defer secure.Close()
	defer plain.Close()
	none, err := NoSecrets()
	if err != nil {
		t.Fatal(err)
	}
	world, roots := loopbackWorld(), x509.NewCertPool()
	roots.AddCert(secure.Certificate())
	world.TLS = &tls.Config{RootCAs: roots.Clone()}
	roots.AppendCertsFromPEM(none.Certificate())
	proxy := New(world, rulesSetting(t, "api.example.com", "first\r\n"), none)
	client, address := serveProxy(t, proxy, roots)
	expect := func(host, want string) {
		t.Helper()
		for _, server := range []*httptest.Server{secure, plain} {
			if _, got := fetch(t, client, as(server, host), func(r *http.Request) { r.Header.Set("X-Token", "own") }); got != want {
				t.Errorf("%s got %s, want %s", as(server, host), got, want)
			}
		}
	}
	expect("api.example.com", "[first]")
	expect("www.example.com", "[own]")

	// Plain HTTP in a tunnel is what a program sends that knows nothing of the proxy.
	target := strings.TrimPrefix(as(plain, "api.example.com"), "http://")
	for host, want := range map[string]string{target: "[first]", "www.example.com": "the connection was made to"} {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		replies := bufio.NewReader(conn)
		fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", target)
		if _, err := http.ReadResponse(replies, &http.Request{Method: http.MethodConnect}); err != nil {
			t.Fatal(err)
		}
		fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\nConnection: close, X-Token\r\n\r\n", host)
		if got, _ := io.ReadAll(replies); !strings.Contains(string(got), want) {
			t.Errorf("with the Host %s: %s", host, got)
		}
	}

	// The client has open connections to both hosts.
	proxy.SetRules(rulesSetting(t, "www.example.com", "second"))
	expect("api.example.com", "[own]")
	expect("www.example.com", "[second]")
	proxy.SetRules(rulesSetting(t, "*.example.com:443", "third"))
	expect("www.example.com", "[own]")
}

func TestBadRequestRulesAreRefusedWithoutTheirValues(t *testing.T) {
	for _, rule := range []*controlv1.RequestRule{
		{Host: "*"},
		{Host: ""},
		{Host: "https://example.com/"},
		{Host: "example.com", Headers: map[string]string{"Authorization: " + realKey: ""}},
		{Host: "example.com", Headers: map[string]string{"A": realKey + "\r\nB: c"}},
		{Host: "example.com", Headers: map[string]string{"A": strings.Repeat(realKey, 1000)}},
		{Host: "example.com", Headers: map[string]string{"host": realKey}},
		{Host: "example.com", Headers: map[string]string{"a": realKey, "A": realKey}},
	} {
		err := new(Rules).AddRequestRules([]*controlv1.RequestRule{rule})
		if !errors.Is(err, contract.ErrInvalidArgument) || strings.Contains(err.Error(), realKey) {
			t.Errorf("%.100v: %v", rule, err)
		}
	}
}
