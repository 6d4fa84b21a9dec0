// Package egress is a local sandbox's only way out. It runs in the supervisor, decides where
// the sandbox may connect, answers its DNS queries, and puts secrets into its requests.
//
// A connection arrives in one of two ways: as a request to the HTTP proxy, or already caught
// with the address that it was made to. The same rules judge both, as they are dialled.
package egress

import (
	"context"
	"errors"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/relay"
)

const (
	maxConnections = 1024
	maxHeaderBytes = 256 << 10
	headerTimeout  = time.Minute
	idleTimeout    = 90 * time.Second
)

// Proxy serves one sandbox.
type Proxy struct {
	world   World
	secrets *Secrets // nil for none
	// direct dials for itself, through the host's proxy if need be. chained hands plain
	// HTTP to that proxy as it is, because many refuse to CONNECT to port 80.
	direct, secure, chained *http.Transport

	book addressBook

	mu    sync.Mutex
	rules *Rules
	open  map[net.Conn]destination
}

// New returns a proxy. secrets may be nil.
func New(world World, rules *Rules, secrets *Secrets) *Proxy {
	p := &Proxy{world: world, rules: rules, secrets: secrets, open: map[net.Conn]destination{}}
	p.direct = p.newTransport(func(ctx context.Context, address string) (net.Conn, error) { return p.dial(ctx, "http", address) })
	p.secure = p.newTransport(func(ctx context.Context, address string) (net.Conn, error) { return p.dial(ctx, "https", address) })
	p.chained = p.newTransport(world.Dial)
	p.chained.Proxy = func(r *http.Request) (*url.URL, error) {
		host, port, err := splitAddress(requestAddress(r.URL, "80"))
		if err != nil || port == anyPort {
			return nil, errBadPort
		}
		if _, err := p.resolve(r.Context(), host, port, true); err != nil {
			p.recordRefusal(err, port)
			return nil, err
		}
		return world.Upstream(r)
	}
	return p
}

func (p *Proxy) newTransport(dial func(ctx context.Context, address string) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext:     func(ctx context.Context, _, address string) (net.Conn, error) { return dial(ctx, address) },
		TLSClientConfig: p.world.TLS.Clone(), TLSHandshakeTimeout: dialTimeout, ForceAttemptHTTP2: true,
		DisableCompression: true, MaxIdleConns: 32, MaxIdleConnsPerHost: 8, IdleConnTimeout: idleTimeout,
	}
}

// Serve answers the sandbox's connections until the listener is closed.
func (p *Proxy) Serve(listener net.Listener) error {
	return newServer(p).Serve(boundedListener{listener, make(chan struct{}, maxConnections)})
}

// SetRules replaces the rules, and ends the connections that the new ones refuse. It also ends
// those to a host that gets its first request rule, since their requests pass unread.
func (p *Proxy) SetRules(rules *Rules) {
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.rules
	p.rules = rules
	for conn, d := range p.open {
		if rules.check(d) != nil || rules.headersFor(d.host, d.port) != nil && old.headersFor(d.host, d.port) == nil {
			conn.Close()
		}
	}
}

func (p *Proxy) currentRules() *Rules {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.rules
}

// The workload decides what there would be to log, and so could fill the host's disk.
func silence() *log.Logger { return log.New(io.Discard, "", 0) }

func newServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler: handler, MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, ErrorLog: silence(),
	}
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Method == http.MethodConnect:
		p.tunnel(w, r)
	case r.URL.Scheme == "https": // as busybox wget asks, leaving TLS to its proxy
		p.forwardTo(w, r, p.secure, "https", requestAddress(r.URL, "443"))
	case r.URL.Scheme == "http":
		transport := p.direct
		if upstream, _ := p.world.Upstream(r); upstream != nil { // an error shows when dialling
			transport = p.chained
		}
		forwarder(transport, func(r *httputil.ProxyRequest) {
			if host, port, err := splitAddress(requestAddress(r.Out.URL, "80")); err == nil { // or dialling fails
				maps.Copy(r.Out.Header, p.currentRules().headersFor(host, port))
			}
		}, nil).ServeHTTP(w, r)
	default:
		http.Error(w, "This is the sandbox's proxy. Name it in HTTP_PROXY and HTTPS_PROXY.", http.StatusBadRequest)
	}
}

func forwarder(transport http.RoundTripper, rewrite func(*httputil.ProxyRequest), modify func(*http.Response) error) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Transport: transport, ModifyResponse: modify, FlushInterval: -1, ErrorLog: silence(),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { fail(w, err) },
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.RawQuery = r.In.URL.RawQuery // ReverseProxy drops what it cannot parse
			if r.Out.ContentLength > 0 {
				// net/http closes the body when the reply begins. The transport may look for its
				// end after that, and would take the error for a reason to cut the reply.
				r.Out.Body = io.NopCloser(io.LimitReader(r.Out.Body, r.Out.ContentLength))
			}
			rewrite(r)
		},
	}
}

// fail gives the reason in the status line too, which is all that most programs show of
// a refused CONNECT.
func fail(w http.ResponseWriter, err error) {
	status, reason := http.StatusBadGateway, "abx could not connect: "+err.Error()
	if refused, ok := errors.AsType[*refusal](err); ok {
		status, reason = http.StatusForbidden, refused.Error()
	}
	reason = strings.Map(func(r rune) rune { return min(max(r, ' '), '~') }, reason)
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil { // HTTP/2, which has no status line
		http.Error(w, reason, status)
		return
	}
	defer conn.Close()
	response := http.Response{
		StatusCode: status, Status: reason, ProtoMajor: 1, ProtoMinor: 1, Close: true,
		Header: http.Header{"Content-Type": {"text/plain"}}, ContentLength: int64(len(reason) + 1),
		Body: io.NopCloser(strings.NewReader(reason + "\n")),
	}
	if response.Write(conn) == nil && (halfCloser{conn}).CloseWrite() == nil {
		// Closing with a request's body unread would reset the connection and lose the reply.
		_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		_, _ = io.Copy(io.Discard, conn)
	}
}

func (p *Proxy) tunnel(w http.ResponseWriter, r *http.Request) {
	remote, err := p.dial(r.Context(), "https", r.Host)
	if err != nil {
		fail(w, err)
		return
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		remote.Close()
		return
	}
	_, _ = io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n") // if not, reading fails too
	host, port, _ := splitAddress(r.Host)                                      // it has just been dialled
	p.carry(relay.End{Conn: conn, Ahead: buffered.Reader}, remote, host, port)
}
