package serverclient

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/client/internal/watchdog"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

const (
	// maxReply bounds what is read whole. It has room for a command's two outputs, escaped.
	maxReply      = 256 << 20
	maxErrorReply = 1 << 20
)

var (
	errClosed  = errors.New("the client is closed")
	errTimeout = errors.New("timed out")
)

// call is one exchange with the server.
type call struct {
	client   *Client
	endpoint contract.Endpoint
	base     *binding
	target   *url.URL

	caller, ctx context.Context
	cancel      context.CancelCauseFunc
	timer       *time.Timer
	// transport is the client's, under a watchdog if no timeout would end the call.
	transport http.RoundTripper
	// ping is set once a WebSocket is open.
	ping atomic.Pointer[func()]
	// end releases the call, and its connection.
	end func()
}

func (c *Client) begin(caller context.Context, id contract.EndpointID, request proto.Message) (*call, error) {
	endpoint, _ := contract.LookupEndpoint(id)
	path, query := wire.Target(endpoint, request)
	return c.beginAt(caller, endpoint, path, query, max(c.timeout, runTime(request)))
}

func (c *Client) beginAt(caller context.Context, endpoint contract.Endpoint, path string, query url.Values, timeout time.Duration) (*call, error) {
	x := &call{client: c, endpoint: endpoint, base: c.base, caller: caller, transport: c.transport}
	if timeout == MaxTimeout {
		x.transport = c.watchedTransport()
	}
	if endpoint.Method == socketMethod {
		x.base = c.socketBase
	}
	var err error
	if x.target, err = x.base.resolve(path, query); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(caller)
	if c.life.Err() != nil {
		cancel(errClosed)
	}
	unwatch := context.AfterFunc(c.life, func() { cancel(errClosed) })
	x.ctx, x.cancel, x.timer = ctx, cancel, time.AfterFunc(timeout, func() { cancel(errTimeout) })
	x.end = func() {
		unwatch()
		x.timer.Stop()
		cancel(errClosed)
	}
	return x, nil
}

// runTime returns how long a request says that it may take, with some to spare, or 0.
func runTime(request proto.Message) time.Duration {
	seconds := func(asked, usual float64) time.Duration {
		if !(asked > 0) {
			asked = usual
		}
		return time.Duration(min(asked+10, MaxTimeout.Seconds()) * float64(time.Second))
	}
	switch r := request.(type) {
	case *abxv1.ShellRequest:
		return seconds(r.GetTimeout(), 300)
	case *abxv1.CodeRunRequest:
		return seconds(float64(r.GetTimeout()), 30)
	case *abxv1.ProcessOutputRequest:
		return seconds(r.GetWait(), 0)
	case *abxv1.BrowserTypeRequest:
		return seconds(float64(r.GetTimeout())/1000, 30) + time.Duration(len(r.GetText()))*time.Duration(max(r.GetDelay(), 50))*time.Millisecond
	case interface{ GetTimeout() int32 }: // the browser's, in milliseconds
		return seconds(float64(r.GetTimeout())/1000, 30)
	}
	return 0
}

// send makes the request, with its fields in the body if the method has one.
func (x *call) send(request proto.Message) (*http.Response, error) {
	if !wire.HasBody(x.endpoint.Method) {
		return x.roundTrip(x.newRequest(nil))
	}
	return x.roundTrip(x.newRequest(bytes.NewReader(wire.AppendRequest(nil, request))))
}

func (x *call) newRequest(body io.Reader) *http.Request {
	request, _ := http.NewRequestWithContext(x.ctx, x.endpoint.Method, "", body) // The table's methods are valid.
	request.URL, request.Host, request.Header = x.target, x.target.Host, x.client.header()
	if body != nil && request.Header.Values("Content-Type") == nil {
		request.Header.Set("Content-Type", "application/json")
	}
	return request
}

// roundTrip returns a reply whose status is below 300.
func (x *call) roundTrip(request *http.Request) (*http.Response, error) {
	response, err := x.transport.RoundTrip(request)
	if err != nil {
		return nil, x.fail(err)
	}
	if response.StatusCode < 300 {
		return response, nil
	}
	defer response.Body.Close()
	if response.StatusCode < 400 {
		refused := contract.ErrRedirect.Errorf("%s replied with status %d, and redirects are not followed", x.base, response.StatusCode)
		refused.Status = response.StatusCode
		return nil, x.fail(refused)
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorReply)) // The status alone still says enough.
	refused := wire.UnmarshalError(x.endpoint.ID, response.StatusCode, body)
	if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 31); err == nil && refused.RetryAfter == 0 {
		refused.RetryAfter = time.Duration(seconds) * time.Second
	}
	return nil, wire.NameReleases(refused, response.Header)
}

func (x *call) readReply(response *http.Response, reply proto.Message) error {
	defer response.Body.Close()
	body, err := readWhole(response.Body)
	if err == nil {
		if err = wire.UnmarshalReply(body, reply); err != nil {
			err = wire.NameReleases(contract.AsError(err), response.Header)
		}
	}
	return x.fail(err)
}

func readWhole(reply io.Reader) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(reply, maxReply+1))
	if len(body) > maxReply {
		return nil, tooLarge()
	}
	return body, err
}

func tooLarge() error { return contract.ErrProtocol.Errorf("the reply is above %d bytes", maxReply) }

// fail gives an error its kind and endpoint. It drops an error of the
// transport, which could quote the query.
func (x *call) fail(err error) error {
	if err == nil {
		return nil
	}
	coded, ok := errors.AsType[*contract.Error](err)
	switch cause := context.Cause(x.ctx); {
	case ok:
	case x.caller.Err() != nil:
		coded = contract.AsError(x.caller.Err())
	case errors.Is(cause, errTimeout):
		coded = contract.ErrConnection.Errorf("%s did not answer in time: %w", x.base, context.DeadlineExceeded).
			Suggest("Check that the server is reachable, or raise the client's Timeout.")
	case errors.Is(cause, watchdog.ErrSilent), errors.Is(err, watchdog.ErrSilent):
		coded = contract.ErrConnection.Errorf("the connection to %s went silent", x.base)
	case cause != nil:
		coded = contract.ErrConnection.Errorf("the connection to %s is closed", x.base)
	default:
		coded = contract.ErrConnection.Errorf("the connection to %s failed%s", x.base, safeCause(err))
	}
	named := *coded
	named.Endpoint = x.endpoint.ID
	if named.Kind == contract.ErrProtocol {
		named.Type = "ProtocolError"
	}
	return &named
}

// safeCause describes the failures whose description cannot hold any of the request.
func safeCause(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return ": " + errno.Error()
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return ": its name could not be resolved"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return ": its certificate is not trusted"
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return ": the reply was cut short"
	}
	return ""
}

func unary[Out proto.Message](ctx context.Context, c *Client, id contract.EndpointID, request proto.Message, reply Out) (none Out, err error) {
	x, err := c.begin(ctx, id, request)
	if err != nil {
		return none, err
	}
	defer x.end()
	response, err := x.send(request)
	if err != nil {
		return none, err
	}
	if err := x.readReply(response, reply); err != nil {
		return none, err
	}
	return reply, nil
}
