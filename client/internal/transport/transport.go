// Package transport carries HTTP to a sandbox. It notices a connection that has
// gone silent, and repeats the calls that are safe to repeat.
package transport

import (
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/client/internal/watchdog"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// NewHTTP returns a transport tuned by the user's settings. dial may be nil.
func NewHTTP(settings provider.Settings, dial func(context.Context) (net.Conn, error)) *http.Transport {
	idle, _ := strconv.Atoi(settings(contract.ConfigMaxKeepaliveConnections))
	t := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{}).DialContext,
		ForceAttemptHTTP2:   settings(contract.ConfigHTTP2) != "false",
		MaxIdleConnsPerHost: idle,
		IdleConnTimeout:     config.Seconds(settings(contract.ConfigKeepaliveExpiry)),
		// Compression costs a fast link nine tenths of its speed.
		DisableCompression:     true,
		MaxResponseHeaderBytes: 64 << 10,
	}
	if dial != nil {
		t.Proxy = nil
		t.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }
	}
	return t
}

// Link is the way to one HTTP service of a sandbox. It is an http.RoundTripper.
type Link struct {
	// URL is the service's base, without a trailing slash.
	URL string
	// Admit, unless nil, can refuse a request by its path before anything is sent.
	Admit func(path string) error

	life   context.Context
	header http.Header
	base   *http.Transport
	// unshared gives each request a new connection, and closes it afterwards.
	unshared *http.Transport
	check    func(context.Context) error
	watched  *watchdog.Transport
	// patience is how long a lost connection is sought; half of it in silence is a loss.
	patience, keepalive time.Duration
}

// NewLink returns a link that works until life ends. check asks the provider
// about a sandbox that does not answer: it returns contract.ErrSandboxNotFound,
// [ErrPaused] or nil.
func NewLink(life context.Context, route provider.Route, token string, settings provider.Settings, check func(context.Context) error) *Link {
	l := &Link{
		URL: route.URL, life: life, header: http.Header{}, base: NewHTTP(settings, route.Dial), check: check,
		patience: config.Seconds(settings(contract.ConfigReconnectTimeout)),
	}
	l.unshared = NewHTTP(settings, route.Dial)
	l.unshared.DisableKeepAlives = true
	l.keepalive = max(time.Second, min(l.patience/6, config.Seconds(settings(contract.ConfigWSPingInterval))))
	if token != "" {
		l.header.Set("X-Access-Token", token)
	}
	maps.Copy(l.header, route.Header)
	// Requests share an HTTP/2 connection, so one that is silent must be closed, or retries would use it too.
	l.base.HTTP2 = &http.HTTP2Config{SendPingTimeout: l.Silence() / 2, PingTimeout: l.Silence()}
	l.watched = &watchdog.Transport{Base: pools{l}, Silence: l.Silence(), Health: l.healthRequest}
	context.AfterFunc(life, l.base.CloseIdleConnections)
	return l
}

// CloseIdleConnections makes the next call dial, and so learn of a pause at once.
func (l *Link) CloseIdleConnections() { l.base.CloseIdleConnections() }

// DialForEachRequest is for a sandbox that may be paused at any time. A request on a connection
// from before the pause would wait unanswered. Call it before the link is used.
func (l *Link) DialForEachRequest() { l.base.DisableKeepAlives = true }

// Keepalive is how often a stream must show a sign of life.
func (l *Link) Keepalive() time.Duration { return l.keepalive }

// Silence is how long a request may show no sign of life. It leaves room for two
// keepalives even with the shortest patience.
func (l *Link) Silence() time.Duration { return max(l.patience/2, 2*l.keepalive) }

// Client returns an HTTP client over the link. It follows no redirect, which
// would take the token elsewhere.
func (l *Link) Client() *http.Client {
	return &http.Client{Transport: l, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

type unsharedKey struct{}

// Unshared marks requests that need a connection which carries nothing else, before or after.
func Unshared(ctx context.Context) context.Context {
	return context.WithValue(ctx, unsharedKey{}, true)
}

// pools is a link's two transports as one.
type pools struct{ link *Link }

func (p pools) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Context().Value(unsharedKey{}) != nil {
		return p.link.unshared.RoundTrip(request)
	}
	return p.link.base.RoundTrip(request)
}

func (p pools) CloseIdleConnections() { p.link.CloseIdleConnections() }

// Healthy reports whether the service answers a health check.
func (l *Link) Healthy(ctx context.Context) bool { return l.watched.Healthy(ctx) }

func (l *Link) healthRequest(ctx context.Context) (*http.Request, error) {
	health, _ := contract.LookupEndpoint(contract.EndpointHealth)
	request, err := http.NewRequestWithContext(ctx, health.Method, l.URL+health.Path, nil)
	if err != nil {
		return nil, err
	}
	request.Header = l.header.Clone()
	return request, nil
}

// RoundTrip sends a request with the link's headers, under a watchdog, for as long as the link lives.
func (l *Link) RoundTrip(request *http.Request) (*http.Response, error) {
	if l.Admit != nil {
		if err := l.Admit(request.URL.Path); err != nil {
			if request.Body != nil {
				request.Body.Close()
			}
			return nil, err
		}
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	unhook := context.AfterFunc(l.life, func() { cancel(context.Cause(l.life)) })
	if l.life.Err() != nil {
		cancel(context.Cause(l.life))
	}
	release := func() {
		unhook()
		cancel(nil)
	}
	request = request.Clone(ctx)
	for name, values := range l.header {
		if request.Header[name] == nil {
			request.Header[name] = values
		}
	}
	response, err := l.watched.RoundTrip(request)
	if err != nil || response.StatusCode == http.StatusSwitchingProtocols {
		release()
		return response, err
	}
	response.Body = releasingBody{response.Body, release}
	return response, nil
}

type releasingBody struct {
	io.ReadCloser
	release func()
}

func (b releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
