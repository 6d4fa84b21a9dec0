package browser

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/proxy"

	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

// upstream is the sandbox's own way out. Chromium would find it in the proxy variables,
// but ignores those once it has been given the guard.
type upstream struct{ config httpproxy.Config }

func newUpstream(env *process.Environment) upstream {
	get := func(name string) string { return cmp.Or(env.Get(name), env.Get(strings.ToUpper(name))) }
	return upstream{httpproxy.Config{
		HTTPProxy:  cmp.Or(get("http_proxy"), get("all_proxy")),
		HTTPSProxy: cmp.Or(get("https_proxy"), get("all_proxy")),
		NoProxy:    get("no_proxy"),
	}}
}

// forwarder returns a proxy for plain http requests, or nil if they all go direct.
func (u upstream) forwarder(ctx context.Context) http.Handler {
	if u.config.HTTPProxy == "" {
		return nil
	}
	via := u.config.ProxyFunc()
	transport := &http.Transport{
		Proxy:              func(r *http.Request) (*url.URL, error) { return via(r.URL) },
		DisableCompression: true, IdleConnTimeout: time.Minute,
	}
	context.AfterFunc(ctx, transport.CloseIdleConnections)
	forward := &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1,
		// A query stays as it was written, even if Go cannot parse it.
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		// An error page would pass for the site's own.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ErrorLog:     log.New(io.Discard, "", 0),
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Content-Type"] = nil // Guessing a missing one is left to the browser.
		_ = http.NewResponseController(w).EnableFullDuplex()
		forward.ServeHTTP(w, r)
	})
}

// dial connects to a host and port, through the proxy for this scheme if there is one.
func (u upstream) dial(ctx context.Context, scheme, target string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	via, err := u.config.ProxyFunc()(&url.URL{Scheme: scheme, Host: target})
	if err != nil {
		return nil, err
	}
	switch {
	case via == nil:
		return new(net.Dialer).DialContext(ctx, "tcp", target)
	case via.Scheme == "http":
		return tunnel(ctx, net.JoinHostPort(via.Hostname(), cmp.Or(via.Port(), "80")), target)
	}
	socks, err := proxy.FromURL(via, proxy.Direct)
	if err != nil {
		return nil, err
	}
	return socks.(proxy.ContextDialer).DialContext(ctx, "tcp", target)
}

// tunnel asks an HTTP proxy for a connection to a target whose client speaks first.
func tunnel(ctx context.Context, proxyAddress, target string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", proxyAddress)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target}
	if err := request.Write(conn); err != nil {
		conn.Close()
		return nil, err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), request) //nolint:bodyclose // Its body is the tunnel.
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("the proxy answered %s", response.Status)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}
