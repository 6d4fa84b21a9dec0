package browser

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/relay"
)

const (
	handshakeTimeout = 30 * time.Second
	maxHandshake     = 64 << 10
	// approvalWait is how long a connection that Chromium opens ahead of a request waits for that request.
	approvalWait = 2 * time.Second
	// maxApproved bounds the hosts that are remembered. They are forgotten together, and each request approves its own again.
	maxApproved = 10_000
	// tlsHandshake is the first byte that a TLS client sends.
	tlsHandshake = 0x16
)

// guard applies the URL rules to the connections that Chromium opens without pausing a request
// for a check. It is a pair of proxies on loopback, which Chromium is told to use:
//
//   - Every WebSocket goes through the first, which reads its URL, or for wss its host and port.
//   - The second gets what Chromium counts as https: real requests, but also WebRTC over TCP. It
//     admits a host to which a checked request has gone, or at which the rules allow every URL.
//
// A flag turns off WebRTC over UDP, and Chromium refuses WebTransport whenever there is a proxy.
type guard struct {
	checkSocket  func(context.Context, string) error
	upstream     upstream
	forwarder    http.Handler // nil unless the sandbox has a proxy for plain http
	sockets, web net.Listener
	ctx          context.Context
	close        context.CancelFunc

	mu       sync.Mutex
	approved map[string]bool // as host:port
	changed  chan struct{}   // closed and replaced when that grows
}

func startGuard(options Options) (*guard, error) {
	g := &guard{
		checkSocket: options.CheckSocket, upstream: newUpstream(options.Processes.Env()),
		approved: map[string]bool{}, changed: make(chan struct{}),
	}
	g.ctx, g.close = context.WithCancel(context.Background())
	g.forwarder = g.upstream.forwarder(g.ctx)
	var err error
	if g.sockets, err = g.listen(g.serveSocket); err == nil {
		g.web, err = g.listen(g.serveWeb)
	}
	if err != nil {
		g.close()
		return nil, err
	}
	return g, nil
}

// proxyRules returns Chromium's proxy settings. It sends WebSockets to the proxy named socks,
// whatever protocol that speaks. Plain http requests have all been checked, and come here only
// to be passed to the sandbox's proxy. The exceptions to that one cannot be left to Chromium:
// it applies an exception for a range of addresses to WebSockets too.
func (g *guard) proxyRules() (servers, bypass string) {
	plain := "direct://"
	if g.forwarder != nil {
		plain = "http://" + g.web.Addr().String()
	}
	// Without this bypass rule, nothing for loopback would go through a proxy.
	return fmt.Sprintf("http=%s;https=http://%s;socks=http://%s", plain, g.web.Addr(), g.sockets.Addr()), "<-loopback>"
}

// listen gives serve each connection that asks for a tunnel, and the host and port that it names.
func (g *guard) listen(serve func(client net.Conn, target string)) (net.Listener, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	server := &http.Server{ReadHeaderTimeout: handshakeTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Scheme == "http" && g.forwarder != nil {
			g.forwarder.ServeHTTP(w, r)
			return
		}
		if r.Method != http.MethodConnect {
			w.WriteHeader(http.StatusMethodNotAllowed)
			return
		}
		// Chromium sends nothing more until it has the reply, so nothing is left in the buffer.
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer client.Close()
		defer context.AfterFunc(g.ctx, func() { client.Close() })()
		serve(client, r.Host)
	})}
	context.AfterFunc(g.ctx, func() { server.Close() })
	go func() { _ = server.Serve(listener) }() // It ends with the guard.
	return listener, nil
}

func answer(client net.Conn, status int) {
	fmt.Fprintf(client, "HTTP/1.1 %d %s\r\n\r\n", status, http.StatusText(status))
}

// origin spells a host and port as a browser does in a URL, which the rules are written for.
func origin(scheme, target string) string {
	return scheme + "://" + strings.TrimSuffix(target, map[string]string{"ws": ":80", "wss": ":443"}[scheme])
}

// serveSocket agrees to the tunnel first, since only what comes through it tells the URL.
func (g *guard) serveSocket(client net.Conn, target string) {
	answer(client, http.StatusOK)
	_ = client.SetReadDeadline(time.Now().Add(handshakeTimeout))
	var sent bytes.Buffer
	handshake := bufio.NewReader(io.TeeReader(io.LimitReader(client, maxHandshake), &sent))
	first, err := handshake.Peek(1)
	if err != nil {
		return
	}
	socketURL, scheme := origin("wss", target), "https"
	if first[0] != tlsHandshake {
		request, err := http.ReadRequest(handshake)
		if err != nil {
			return
		}
		socketURL, scheme = origin("ws", target)+request.RequestURI, "http"
	}
	if g.checkSocket(g.ctx, socketURL) != nil {
		return
	}
	_ = client.SetReadDeadline(time.Time{})
	server, err := g.upstream.dial(g.ctx, scheme, target)
	if err != nil {
		return
	}
	defer server.Close()
	if _, err := sent.WriteTo(server); err == nil {
		g.join(client, server)
	}
}

func (g *guard) serveWeb(client net.Conn, target string) {
	if approved, _ := g.isApproved(target); !approved && g.checkSocket(g.ctx, origin("wss", target)) != nil && !g.awaitApproval(target) {
		answer(client, http.StatusForbidden)
		return
	}
	server, err := g.upstream.dial(g.ctx, "https", target)
	if err != nil {
		answer(client, http.StatusBadGateway)
		return
	}
	defer server.Close()
	answer(client, http.StatusOK)
	g.join(client, server)
}

func (g *guard) join(client, server net.Conn) {
	defer context.AfterFunc(g.ctx, func() { server.Close() })()
	relay.Join(relay.End{Conn: client}, relay.End{Conn: server})
}

// approve notes that the rules have admitted a request for this URL.
func (g *guard) approve(rawURL string) {
	parsed, err := url.Parse(rawURL)
	if err != nil || parsed.Scheme != "https" {
		return
	}
	target := parsed.Host
	if parsed.Port() == "" {
		target += ":443"
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.approved) >= maxApproved {
		clear(g.approved)
	}
	g.approved[target] = true
	close(g.changed)
	g.changed = make(chan struct{})
}

func (g *guard) isApproved(target string) (approved bool, changed <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.approved[target], g.changed
}

func (g *guard) awaitApproval(target string) bool {
	giveUp := time.After(approvalWait)
	for {
		approved, changed := g.isApproved(target)
		if approved {
			return true
		}
		select {
		case <-changed:
		case <-giveUp:
			return false
		}
	}
}
