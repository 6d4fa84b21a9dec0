package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/publicnet"
	"github.com/agent-sandbox-go/abx/server/internal/relay"
)

// Secrets are values that a sandbox can send to certain hosts without seeing them.
type Secrets struct {
	all       []secret
	authority *authority
}

type secret struct {
	placeholder, value string
	hosts              patterns
}

// Placeholder is what the sandbox has in place of a secret. It need not be hard to guess,
// and being the same everywhere it stays valid in the files of a snapshot.
func Placeholder(name string) string { return "abx-secret-" + name + "-placeholder" }

// NewSecrets checks the secrets and makes an authority for them. It returns nil for none.
func NewSecrets(given []*controlv1.Secret) (*Secrets, error) {
	if len(given) == 0 {
		return nil, nil
	}
	secrets := &Secrets{}
	for _, s := range given {
		hosts, err := parsePatterns(s.GetHosts())
		if err != nil {
			// The entry is not repeated: it may be the value in the wrong place.
			return nil, contract.ErrInvalidArgument.Errorf("a host of the secret %s is not a domain, an address or a CIDR", s.GetName()).
				Suggest(contract.AsError(err).Suggestion)
		}
		// A value read from a file often ends in a line break, which no header can hold.
		value := strings.TrimSpace(s.GetValue())
		switch {
		case len(hosts) == 0 || slices.ContainsFunc(hosts, func(p pattern) bool { return p.prefix.Bits() == 0 }):
			return nil, contract.ErrInvalidArgument.Errorf("the secret %s is bound to no host, or to every host", s.GetName()).
				Suggest("Name the hosts that may receive it.")
		case value == "" || strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f }):
			return nil, contract.ErrInvalidArgument.Errorf("the secret %s is empty or has a control character", s.GetName()).
				Suggest("Give a value that can stand in an HTTP header.")
		}
		secrets.all = append(secrets.all, secret{Placeholder(s.GetName()), value, hosts})
	}
	var err error
	secrets.authority, err = newAuthority()
	return secrets, err
}

// NoSecrets returns only an authority, for a sandbox whose request rules need one.
func NoSecrets() (*Secrets, error) {
	authority, err := newAuthority()
	return &Secrets{authority: authority}, err
}

// Certificate returns, in PEM, the authority that the sandbox must trust.
func (s *Secrets) Certificate() []byte { return s.authority.pem }

// boundTo returns the secrets that may go to a port of a host, or with anyPort to some port.
func (s *Secrets) boundTo(host string, port uint16) (bound []secret) {
	if s == nil {
		return nil
	}
	for _, one := range s.all {
		hosts := one.hosts
		if port != anyPort {
			hosts = hosts.forPort(port)
		}
		if hosts.matchHost(host).found() {
			bound = append(bound, one)
		}
	}
	return bound
}

// opensWithTLS waits for either side to speak, since in SSH and SMTP the server is first.
func opensWithTLS(inside relay.End, outside *relay.End) bool {
	const handshakeRecord = 0x16
	outside.Ahead = bufio.NewReader(outside.Conn)
	interrupted := make(chan struct{})
	go func() {
		defer close(interrupted)
		_, _ = outside.Ahead.Peek(1)
		_ = inside.Conn.SetReadDeadline(time.Now())
	}()
	first, err := inside.Ahead.Peek(1)
	_ = outside.Conn.SetReadDeadline(time.Now())
	<-interrupted
	_ = inside.Conn.SetReadDeadline(time.Time{})
	_ = outside.Conn.SetReadDeadline(time.Time{})
	return err == nil && first[0] == handshakeRecord
}

// intercept plays the host to the sandbox, and forwards each request, with https over TLS of its
// own. It returns when the sandbox's connection has closed.
func (p *Proxy) intercept(conn, remote net.Conn, scheme, host string, port uint16) {
	address := joinHostPort(host, port)
	var remoteTaken atomic.Bool
	transport := p.newTransport(func(ctx context.Context, _ string) (net.Conn, error) {
		if !remoteTaken.Swap(true) {
			return remote, nil
		}
		return p.dial(ctx, "https", address)
	})
	closed := make(chan struct{})
	conn = &closeHook{halfCloser{conn}, sync.OnceFunc(func() { close(closed) })}
	server := newServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { p.forwardTo(w, r, transport, scheme, address) }))
	server.TLSConfig = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		return p.secrets.authority.issue(host)
	}}
	// Both return at once, leaving the connection served.
	if scheme == "https" {
		_ = server.ServeTLS(&oneConn{conn: conn}, "", "")
	} else {
		_ = server.Serve(&oneConn{conn: conn})
	}
	<-closed
	remote.Close()
	transport.CloseIdleConnections()
}

// forwardTo sends a request on with the headers of the rules, and over TLS with the secrets too.
func (p *Proxy) forwardTo(w http.ResponseWriter, r *http.Request, transport *http.Transport, scheme, address string) {
	host, port, err := splitAddress(address)
	if err != nil {
		fail(w, err)
		return
	}
	// On a shared front end, another Host would take the secret to another customer.
	if named := (&url.URL{Host: r.Host}).Hostname(); publicnet.Canonical(named) != host {
		fail(w, &refusal{named, "the connection was made to " + host})
		return
	}
	bound := p.secrets.boundTo(host, port)
	var hide []string
	forwarder(transport, func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = scheme, address
		maps.Copy(r.Out.Header, p.currentRules().headersFor(host, port))
		if len(bound) > 0 && scheme == "https" {
			hide = insert(r.Out.Header, bound)
			r.Out.Header.Set("Accept-Encoding", "identity") // so that an echo can be seen
		}
	}, func(response *http.Response) error {
		maskResponse(response, hide)
		return nil
	}).ServeHTTP(w, r)
}

// insert replaces placeholders in the header, and returns every form in which the host
// could send a value back.
func insert(header http.Header, secrets []secret) (forms []string) {
	var pairs []string
	for _, s := range secrets {
		pairs, forms = append(pairs, s.placeholder, s.value), append(forms, s.value)
	}
	replacer := strings.NewReplacer(pairs...)
	for _, values := range header {
		for i, value := range values {
			values[i] = replacer.Replace(value)
			// git and pip send a token as the password of Basic authentication.
			encoded, isBasic := strings.CutPrefix(value, "Basic ")
			if decoded, err := base64.StdEncoding.DecodeString(encoded); isBasic && err == nil {
				if actual := replacer.Replace(string(decoded)); actual != string(decoded) {
					encoded = base64.StdEncoding.EncodeToString([]byte(actual))
					values[i], forms = "Basic "+encoded, append(forms, encoded)
				}
			}
		}
	}
	return forms
}
