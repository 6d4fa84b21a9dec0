package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/controlclient"
	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const maxPortPoll = 200 * time.Millisecond

// Dial connects to a TCP port on the sandbox's loopback. The connection outlives
// ctx, and has a CloseWrite method. A port that nothing listens on is [ErrConnection].
//
// A cloud whose sandboxes do not run abx-server carries only HTTP, and gives
// [ErrNotSupported]: use [Sandbox.HTTPClient] or [Sandbox.URL] there.
func (s *Sandbox) Dial(ctx context.Context, port int) (_ net.Conn, err error) {
	ctx, observed := s.observe(ctx, "Dial", slog.Int("port", port))
	defer observed.end(&err)
	return s.dial(ctx, port)
}

func (s *Sandbox) dial(ctx context.Context, port int) (net.Conn, error) {
	if err := checkPort(port); err != nil {
		return nil, err
	}
	if s.life.Err() != nil {
		return nil, transport.ContextError(s.life)
	}
	if err := s.admit(port, ""); err != nil {
		return nil, err
	}
	route := s.handle.Server
	if hosted := s.handle.Hosted; hosted != nil {
		route = hosted.Port(provider.EnvdPort)
	}
	conn, err := controlclient.Client{Route: route, Token: s.handle.Token}.Dial(ctx, port)
	return conn, s.envd.Link.Explain(ctx, err)
}

func checkPort(port int) error {
	if port < 1 || port > 65535 {
		return contract.ErrInvalidArgument.Errorf("the port %d is not from 1 to 65535", port)
	}
	return nil
}

// HTTPClient returns a client whose requests go to the sandbox, to the port that
// their URL names: http://localhost:8080/ is its port 8080.
func (s *Sandbox) HTTPClient() *http.Client {
	t := transport.NewHTTP(s.client.settings, nil)
	context.AfterFunc(s.life, t.CloseIdleConnections)
	if s.handle.Hosted != nil {
		return &http.Client{Transport: hostedPorts{s, t}}
	}
	t.Proxy = nil
	t.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
		return s.Dial(ctx, portOf(&url.URL{Host: address}))
	}
	return &http.Client{Transport: t}
}

func portOf(u *url.URL) int {
	port, _ := strconv.Atoi(cmp.Or(u.Port(), "80"))
	return port
}

// hostedPorts sends requests through a cloud's gateway.
type hostedPorts struct {
	sandbox *Sandbox
	base    http.RoundTripper
}

func (h hostedPorts) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := h.sandbox.admit(portOf(request.URL), ""); err != nil {
		return nil, err
	}
	route, base := h.sandbox.handle.Hosted.Port(portOf(request.URL)), h.base
	if route.Dial != nil {
		own := transport.NewHTTP(h.sandbox.client.settings, route.Dial)
		own.DisableKeepAlives, base = true, own
	}
	target, err := url.Parse(route.URL + request.URL.RequestURI())
	if err != nil {
		return nil, err
	}
	routed := request.Clone(request.Context())
	routed.URL, routed.Host = target, ""
	maps.Copy(routed.Header, route.Header)
	response, err := base.RoundTrip(routed)
	if err == nil {
		response.Request = request // redirects are relative to what the caller asked for
	}
	return response, err
}

// URL returns an address at which a browser or any other program on this
// machine reaches a port in the sandbox. It is a forwarded port on loopback,
// open to this machine's other users too, which lasts until Close or Kill. For a
// cloud that carries only HTTP, it is the cloud's own address.
func (s *Sandbox) URL(ctx context.Context, port int) (_ string, err error) {
	ctx, observed := s.observe(ctx, "URL", slog.Int("port", port))
	defer observed.end(&err)
	if err := checkPort(port); err != nil {
		return "", err
	}
	if err := s.admit(port, ""); err != nil {
		return "", err
	}
	if ours, err := s.envd.Ours(ctx); err != nil {
		return "", err
	} else if !ours {
		return hostedURL(ctx, s.handle.Hosted.Port(port))
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", contract.ErrNetwork.Errorf("%w", err)
	}
	address, known := s.forwards.LoadOrStore(port, "http://"+listener.Addr().String())
	if known {
		listener.Close()
	} else {
		go func() { _ = s.Forward(s.life, listener, port) }() // it fails only by ending
	}
	return address.(string), nil
}

// hostedURL tries a route's own way of connecting, which is how a route says that it leads nowhere.
func hostedURL(ctx context.Context, route provider.Route) (string, error) {
	if route.Dial != nil {
		conn, err := route.Dial(ctx)
		if err != nil {
			return "", contract.AsError(err)
		}
		conn.Close()
	}
	return route.URL, nil
}

// Forward carries each connection that listener accepts to a port in the
// sandbox, and closes listener when it returns. It runs until ctx or the sandbox ends.
func (s *Sandbox) Forward(ctx context.Context, listener net.Listener, port int) error {
	defer listener.Close()
	if err := checkPort(port); err != nil {
		return err
	}
	var carriers sync.WaitGroup
	defer carriers.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(s.life, func() { stop(context.Cause(s.life)) })()
	context.AfterFunc(ctx, func() { listener.Close() })
	for {
		near, err := listener.Accept()
		if ctx.Err() != nil {
			return transport.ContextError(ctx)
		} else if err != nil {
			return contract.ErrNetwork.Errorf("%w", err)
		}
		carriers.Go(func() {
			defer near.Close()
			far, err := s.Dial(ctx, port)
			if err == nil {
				splice(ctx, near, far)
			} else if errors.Is(err, contract.ErrSandboxNotFound) || errors.Is(err, contract.ErrNotSupported) {
				stop(err)
			}
		})
	}
}

// splice copies both ways until both have ended, and passes on a half-close.
func splice(ctx context.Context, a, b net.Conn) {
	closeBoth := func() { _, _ = a.Close(), b.Close() }
	defer closeBoth()
	defer context.AfterFunc(ctx, closeBoth)()
	var copies sync.WaitGroup
	for _, pair := range [][2]net.Conn{{a, b}, {b, a}} {
		copies.Go(func() {
			_, err := io.Copy(pair[0], pair[1])
			if half, ok := pair[0].(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
				closeBoth()
			}
		})
	}
	copies.Wait()
}

// WaitForPort returns once something in the sandbox listens on a TCP port. It
// fails when ctx or the sandbox ends.
func (s *Sandbox) WaitForPort(ctx context.Context, port int) (err error) {
	ctx, observed := s.observe(ctx, "WaitForPort", slog.Int("port", port))
	defer observed.end(&err)
	for pause := time.Millisecond; ; pause = min(2*pause, maxPortPoll) {
		err := s.probe(ctx, port)
		if ctx.Err() != nil {
			cause := contract.AsError(transport.ContextError(ctx))
			return cause.Kind.Errorf("nothing listens on port %d: %w", port, cause).Suggest("Check that the server has started, and read its output.")
		}
		if !errors.Is(err, contract.ErrConnection) {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

func (s *Sandbox) probe(ctx context.Context, port int) error {
	ours, err := s.envd.Ours(ctx)
	if err != nil {
		return err
	}
	if ours {
		conn, err := s.dial(ctx, port)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	// A gateway answers 502 for a closed port.
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, "http://localhost:"+strconv.Itoa(port), nil)
	if err != nil {
		return err
	}
	t := transport.NewHTTP(s.client.settings, nil)
	t.DisableKeepAlives = true
	response, err := hostedPorts{s, t}.RoundTrip(request)
	if err == nil {
		if response.Body.Close(); response.StatusCode != http.StatusBadGateway {
			return nil
		}
		err = errors.New(response.Status)
	}
	return s.envd.Link.Explain(ctx, transport.Lost(err))
}
