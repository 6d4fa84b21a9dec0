// Package serverclient calls the REST endpoints of abx-server, or of any other
// Agent Sandbox server, directly or through a gateway.
//
//	c, err := serverclient.New("http://127.0.0.1:9000", serverclient.Options{Token: token})
//	reply, err := c.Shell(ctx, &abxv1.ShellRequest{Command: "uname -a"})
//
// There is a method for each endpoint. A nil request is an empty one. Every
// error is a [*contract.Error], and nothing is retried.
//
// # Gateways
//
// A client is bound to one base URL, which may carry a gateway's path prefix and
// signed query. No request leaves that prefix or changes that query, and no
// redirect is followed. The query, the token and the headers never appear in an
// error or in a printed Client.
package serverclient

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

const defaultTimeout = 30 * time.Second

// MaxTimeout is the longest [Options.Timeout], which is over 24 days.
const MaxTimeout = (1<<31 - 1) * time.Millisecond

// Options configure a Client. The zero value works.
type Options struct {
	// Token is the server's token, never a provider's API key. It is sent as a
	// Bearer token, and as X-Access-Token for proxies that strip Authorization.
	Token string
	// Headers are the application's, and GatewayHeaders the gateway's. Both are
	// sent with every request. A name may appear only once in the two.
	Headers, GatewayHeaders map[string]string
	// Timeout bounds a call. Zero means 30 seconds. A call whose request says how
	// long it may run, such as Shell, gets at least that and 10 seconds more. A
	// transfer fails only after this long without progress, and a stream of events
	// or a socket only if it takes this long to begin. A call that waits for an agent's
	// turn has only the server's limit. All of these end if their connection goes silent.
	Timeout time.Duration
	// Transport sends the requests. Nil means a copy of [http.DefaultTransport].
	// For terminals it must be able to make an HTTP/1.1 upgrade.
	Transport http.RoundTripper
	// TerminalURL is the base URL of the terminal's WebSocket, with the scheme http
	// or https. Empty means the client's own, which suits abx-server. The Python
	// server has the socket only on port 9001.
	TerminalURL string
}

// Format prints none of the options, since most may be credentials.
func (Options) Format(f fmt.State, _ rune) { fmt.Fprint(f, "serverclient.Options{...}") }

// Client calls one server. It is safe for concurrent use.
type Client struct {
	base, socketBase *binding
	header           func() http.Header // a function, so that no printer can reach the values
	timeout          time.Duration
	transport        http.RoundTripper
	ownTransport     *http.Transport

	life  context.Context
	close context.CancelFunc
}

// New returns a client of the server at baseURL. It sends nothing.
func New(baseURL string, options Options) (*Client, error) {
	c := &Client{timeout: cmp.Or(options.Timeout, defaultTimeout), transport: options.Transport}
	if c.timeout < 0 || c.timeout > MaxTimeout {
		return nil, contract.ErrInvalidArgument.Errorf("the timeout must be above 0 and at most %v", MaxTimeout)
	}
	var err error
	if c.base, err = parseBinding(baseURL); err != nil {
		return nil, err
	}
	if c.socketBase, err = parseBinding(cmp.Or(options.TerminalURL, baseURL)); err != nil {
		return nil, err
	}
	header, err := buildHeader(options)
	if err != nil {
		return nil, err
	}
	c.header = header.Clone
	if c.transport == nil {
		c.transport = http.DefaultTransport
		if standard, ok := c.transport.(*http.Transport); ok {
			c.ownTransport = standard.Clone()
			c.ownTransport.MaxIdleConnsPerHost = c.ownTransport.MaxIdleConns
			c.transport = c.ownTransport
		}
	}
	c.life, c.close = context.WithCancel(context.Background())
	return c, nil
}

// BaseURL returns the origin and the path of the base URL, without its query.
func (c *Client) BaseURL() string { return c.base.String() }

// Format prints only the [Client.BaseURL].
func (c Client) Format(f fmt.State, _ rune) { fmt.Fprintf(f, "serverclient.Client{%s}", c.BaseURL()) }

// Close ends the calls in flight, and refuses later ones. It leaves a Transport
// that was passed in as it is.
func (c *Client) Close() error {
	c.close()
	if c.ownTransport != nil {
		c.ownTransport.CloseIdleConnections()
	}
	return nil
}

// Healthy reports whether the server answers that it is up.
func (c *Client) Healthy(ctx context.Context) bool {
	reply, err := c.Health(ctx, nil)
	return err == nil && reply.GetStatus() == "ok"
}

// Call runs a named command. The arguments are a struct or a map, or nil for
// none, and are sent as JSON. The result is decoded into result, unless that is nil.
func (c *Client) Call(ctx context.Context, name string, arguments, result any) error {
	encoded, err := json.Marshal(arguments)
	if err != nil {
		return contract.ErrInvalidArgument.Errorf("the arguments of %s: %w", name, err)
	}
	request := &abxv1.RunCommandRequest{Name: name}
	if string(encoded) != "null" {
		request.ArgumentsJson = string(encoded)
	}
	reply, err := c.RunCommand(ctx, request)
	if err != nil || result == nil {
		return err
	}
	if err := json.Unmarshal([]byte(reply.GetResultJson()), result); err != nil {
		return contract.ErrInvalidArgument.Errorf("%s ran, but its result does not fit: %w", name, err)
	}
	return nil
}
