package launch

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"time"

	"connectrpc.com/connect"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/contract/controlv1/controlv1connect"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// maxReplyBytes bounds what the control service, which is inside the sandbox, may answer.
const maxReplyBytes = 64 << 10

// Control calls the control service of one server. It holds no connection between calls.
type Control struct {
	Route provider.Route
	// Token is that of the server's launch description.
	Token string
}

// Do sends one request along the route, with the token.
func (c Control) Do(request *http.Request) (*http.Response, error) {
	c.sign(request)
	transport := &http.Transport{DisableKeepAlives: true, MaxResponseHeaderBytes: maxReplyBytes}
	if c.Route.Dial != nil {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return c.Route.Dial(ctx) }
	}
	return transport.RoundTrip(request)
}

func (c Control) sign(request *http.Request) {
	maps.Copy(request.Header, c.Route.Header)
	request.Header.Set("Authorization", "Bearer "+c.Token)
}

func (c Control) service() controlv1connect.ControlServiceClient {
	return controlv1connect.NewControlServiceClient(c, c.Route.URL, connect.WithReadMaxBytes(maxReplyBytes))
}

// Deadline returns when the server will exit, or the zero time if its provider ends it.
// An answer also shows that the server is ready.
func (c Control) Deadline(ctx context.Context) (time.Time, error) {
	reply, err := c.service().GetDeadline(ctx, &controlv1.GetDeadlineRequest{})
	if err != nil || reply.GetDeadline() == nil {
		return time.Time{}, CallError(ctx, err)
	}
	return reply.GetDeadline().AsTime(), nil
}

// SetLifetime moves the deadline to this long from now.
func (c Control) SetLifetime(ctx context.Context, lifetime time.Duration) error {
	deadline, err := After(lifetime)
	if err != nil {
		return err
	}
	_, err = c.service().SetDeadline(ctx, &controlv1.SetDeadlineRequest{Deadline: deadline})
	return CallError(ctx, err)
}

// CallError returns the coded form of a failed call's error, and nil for nil.
func CallError(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if coded := wire.FromRPCError(err); coded != nil {
		return coded
	}
	if coded, ok := errors.AsType[*contract.Error](err); ok {
		return coded
	}
	if ctx.Err() != nil {
		return contract.AsError(ctx.Err())
	}
	return contract.ErrConnection.Errorf("the sandbox does not answer: %w", err)
}
