// Package envd is the client of the one data plane that every sandbox has:
// E2B's envd protocol, with our offsets where the server has them.
package envd

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/internal/watchdog"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/envdv1/envdv1connect"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// SignedURLPath is what a provider is asked to admit before a file's URL is signed. No request has it.
const SignedURLPath = "signed-url"

// TerminalPath is what a link is asked to admit before a terminal starts. No request has it.
const TerminalPath = "/terminal"

// maxReplyBytes bounds one message from a sandbox. A listing of 300,000 entries fits.
const maxReplyBytes = 64 << 20

// Client talks to one sandbox's envd.
type Client struct {
	Link *transport.Link

	process    envdv1connect.ProcessClient
	filesystem envdv1connect.FilesystemClient
	hosted     provider.Hosted
	// ours is nil until it is known whether the server is abx-server.
	ours      atomic.Pointer[bool]
	abandoned abandoned
	// acknowledging has a token for each acknowledgement that is under way.
	acknowledging chan struct{}
}

// New returns a client. hosted is nil if the link is known to lead to abx-server.
func New(link *transport.Link, hosted *provider.Hosted) *Client {
	c := &Client{Link: link, acknowledging: make(chan struct{}, maxAcknowledging)}
	options := []connect.ClientOption{connect.WithAcceptCompression("gzip", nil, nil), connect.WithReadMaxBytes(maxReplyBytes)}
	if c.hosted = *cmp.Or(hosted, &provider.Hosted{Ours: true}); c.hosted.Ours {
		c.ours.Store(new(true))
	}
	if c.hosted.Dialect != provider.DialectProtobuf {
		options = append(options, connect.WithProtoJSON())
	}
	c.process = envdv1connect.NewProcessClient(rpcSender{c}, link.URL, options...)
	c.filesystem = envdv1connect.NewFilesystemClient(rpcSender{c}, link.URL, options...)
	return c
}

// Ours reports whether the server is abx-server, and so has our additions.
func (c *Client) Ours(ctx context.Context) (bool, error) {
	if ours := c.ours.Load(); ours != nil {
		return *ours, nil
	}
	// Only our server adds to an entry, and only ours has a policy that could refuse this.
	entry, err := c.Stat(ctx, "/")
	if errors.Is(err, contract.ErrFeatureNotSupported) {
		return false, nil // a plugin without files
	}
	refused := errors.Is(err, contract.ErrPolicyDenied) || errors.Is(err, contract.ErrEndpointDisabled)
	if err != nil && !refused {
		return false, err
	}
	ours := refused || entry.GetSelf() != nil
	c.ours.Store(&ours)
	return ours, nil
}

type userKey struct{}

// rpcSender sends Connect requests to E2B's paths.
type rpcSender struct{ *Client }

func (s rpcSender) Do(request *http.Request) (*http.Response, error) {
	path := request.URL.Path
	procedure := strings.LastIndexByte(path[:strings.LastIndexByte(path, '/')], '/')
	target := *request.URL
	target.Path, target.RawPath = path[:procedure]+wire.EnvdPath(path[procedure:]), ""
	request.URL = &target
	request.Header.Set("Keepalive-Ping-Interval", strconv.Itoa(int(s.Link.Keepalive()/time.Second)))
	if user, _ := request.Context().Value(userKey{}).(string); user+s.hosted.User != "" {
		request.SetBasicAuth(cmp.Or(user, s.hosted.User), "")
	}
	streaming := strings.HasPrefix(request.Header.Get("Content-Type"), "application/connect+")
	send := s.send
	if s.hosted.Dialect != provider.DialectProtobuf {
		send = s.sendJSON
	}
	response, err := send(request)
	if err == nil && !streaming {
		// Connect reads a reply that is too large to its end, which may never come.
		response.Body = http.MaxBytesReader(nil, response.Body, maxReplyBytes+1)
	}
	return response, err
}

// coded gives an RPC's error a kind. notFound is what a stock envd's not_found means for this call.
func coded(err error, notFound contract.ErrorKind) error {
	if err == nil {
		return nil
	}
	rpcErr, ok := errors.AsType[*connect.Error](err)
	if !ok || errors.Is(err, contract.ErrFeatureNotSupported) {
		return transport.Lost(err)
	}
	if ours := wire.FromRPCError(err); ours != nil {
		return wire.NameReleases(ours, rpcErr.Meta())
	}
	if rpcErr.Code() == connect.CodeInternal && errors.Is(err, proto.Error) {
		// The request could not be encoded, and another attempt would not change that.
		return contract.ErrInvalidArgument.Errorf("an argument, a variable or a command's directory is not UTF-8").
			Suggest("Send such bytes as input or in a file, or spell them in a shell line, as in $'\\xff'.")
	}
	kinds := map[connect.Code]contract.ErrorKind{
		connect.CodeUnauthenticated: contract.ErrUnauthorized, connect.CodePermissionDenied: contract.ErrPermissionDenied,
		connect.CodeUnimplemented: contract.ErrNotSupported, connect.CodeResourceExhausted: contract.ErrPayloadTooLarge,
	}
	if connect.IsWireError(err) {
		kinds[connect.CodeNotFound], kinds[connect.CodeAlreadyExists] = notFound, contract.ErrAlreadyExists
		kinds[connect.CodeInvalidArgument], kinds[connect.CodeDeadlineExceeded] = contract.ErrInvalidArgument, contract.ErrTimeout
	}
	if kind, ok := kinds[rpcErr.Code()]; ok {
		return kind.Errorf("%s", rpcErr.Message())
	}
	if connect.IsWireError(err) && rpcErr.Code() != connect.CodeUnavailable {
		return contract.ErrServer.Errorf("%s", rpcErr.Message())
	}
	// The message alone: a cause such as context.Canceled is the transport's, not the caller's.
	return transport.Lost(errors.New(rpcErr.Message()))
}

// repeatable makes a call that is quick and safe to repeat.
func repeatable[Request, Response any](ctx context.Context, c *Client, notFound contract.ErrorKind,
	call func(context.Context, *Request) (*Response, error), request *Request,
) (response *Response, err error) {
	err = c.Link.Retry(ctx, func() error {
		response, err = call(watchdog.Prompt(ctx), request)
		return coded(err, notFound)
	})
	return response, err
}

// Processes lists the commands that run, and those that finished lately.
func (c *Client) Processes(ctx context.Context) ([]*envdv1.ProcessInfo, error) {
	response, err := repeatable(ctx, c, contract.ErrProcessNotFound, c.process.List, &envdv1.ListRequest{IncludeFinished: true})
	return response.GetProcesses(), err
}
