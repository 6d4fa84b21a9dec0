package controlclient

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// Dial connects to a TCP port on the sandbox's loopback. The connection has a CloseWrite
// method, and outlives ctx.
func (c Client) Dial(ctx context.Context, port int) (net.Conn, error) {
	request, err := http.NewRequest(http.MethodGet, c.Route.URL+control.TunnelPath+strconv.Itoa(port), nil)
	if err != nil {
		return nil, contract.ErrConfig.Errorf("the server's URL: %w", err)
	}
	c.sign(request)
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", control.TunnelProtocol)
	if c.Route.Dial == nil {
		proxy, err := http.ProxyFromEnvironment(request)
		if err != nil {
			return nil, contract.ErrConfig.Errorf("the proxy's address is malformed").Suggest("Correct HTTPS_PROXY or HTTP_PROXY.")
		}
		if proxy != nil {
			opened, err := dialThroughProxy(ctx, request, proxy)
			return opened, CallError(ctx, err)
		}
	}
	conn, err := c.connect(ctx, request.URL)
	if err != nil {
		return nil, CallError(ctx, err)
	}
	if _, can := conn.(halfCloser); !can {
		// This connection cannot close one direction, so ask for framing in which an empty chunk does.
		request.Header.Set(control.TunnelChunksHeader, "1")
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	opened, err := upgrade(conn, request)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, CallError(ctx, err)
	}
	return opened, nil
}

// connect opens the connection itself, without http.Transport, because the request depends on
// what the connection can do.
func (c Client) connect(ctx context.Context, to *url.URL) (conn net.Conn, err error) {
	if c.Route.Dial != nil {
		conn, err = c.Route.Dial(ctx)
	} else {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(to.Hostname(), cmp.Or(to.Port(), to.Scheme)))
	}
	if err == nil && to.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: to.Hostname()})
	}
	return conn, err
}

func upgrade(conn net.Conn, request *http.Request) (*tunnel, error) {
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	reader := bufio.NewReader(io.LimitReader(conn, maxReplyBytes))
	response, err := http.ReadResponse(reader, request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusSwitchingProtocols {
		return nil, refusal(response)
	}
	ahead, err := reader.Peek(reader.Buffered())
	chunks := response.Header.Get(control.TunnelChunksHeader) != ""
	return &tunnel{Conn: conn, ahead: ahead, chunks: chunks}, err
}

// refusal returns the error in a reply that opened no tunnel.
func refusal(response *http.Response) error {
	kind := response.Header.Get(control.TunnelErrorHeader)
	if kind == "" {
		return contract.ErrNotSupported.Errorf("the server answered a tunnel request with %q", response.Status).
			Suggest("Ports can be reached only in a sandbox that a provider has started.")
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes)) // if the text is cut short, the error still has its kind
	message, suggestion, _ := strings.Cut(strings.TrimSpace(string(body)), "\n")
	return contract.ErrorKind(kind).Errorf("%s", message).Suggest(suggestion)
}

type halfCloser interface{ CloseWrite() error }

// tunnel is a connection to a port in a sandbox.
type tunnel struct {
	net.Conn
	ahead  []byte // bytes from the port that were read together with the HTTP reply
	chunks bool   // writes are framed as HTTP chunks
}

func (t *tunnel) Write(p []byte) (int, error) {
	if !t.chunks || len(p) == 0 {
		return t.Conn.Write(p)
	}
	// One write for each chunk, so that those of several goroutines do not mix.
	if n, err := t.Conn.Write(fmt.Appendf(nil, "%x\r\n%s\r\n", len(p), p)); err != nil {
		if n > 0 {
			t.Close() // nothing can follow half a chunk
		}
		return 0, err
	}
	return len(p), nil
}

func (t *tunnel) Read(p []byte) (int, error) {
	if len(t.ahead) == 0 {
		return t.Conn.Read(p)
	}
	n := copy(p, t.ahead)
	t.ahead = t.ahead[n:]
	return n, nil
}

// CloseWrite gives the other side end of file, and leaves the connection open for reading.
func (t *tunnel) CloseWrite() error {
	if t.chunks {
		_, err := io.WriteString(t.Conn, "0\r\n")
		return err
	}
	if half, ok := t.Conn.(halfCloser); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
