// Package controlclient calls the control service of an abx-server, which keeps the sandbox's
// deadline and carries connections to its ports.
package controlclient

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/agent-sandbox-go/abx/client/internal/poll"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/contract/controlv1/controlv1connect"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// maxReplyBytes limits a reply. The service runs inside the sandbox, so it is not trusted.
const maxReplyBytes = 64 << 10

// Client calls the control service of one server. It holds no connection between calls.
type Client struct {
	Route provider.Route
	// Token is that of the server's launch description.
	Token string
}

// Do sends one request along the route, with the token.
func (c Client) Do(request *http.Request) (*http.Response, error) {
	c.sign(request)
	transport := &http.Transport{DisableKeepAlives: true, MaxResponseHeaderBytes: maxReplyBytes}
	if c.Route.Dial == nil {
		transport.Proxy = http.ProxyFromEnvironment
	} else {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return c.Route.Dial(ctx) }
	}
	return transport.RoundTrip(request)
}

func (c Client) sign(request *http.Request) {
	maps.Copy(request.Header, c.Route.Header)
	request.Header.Set("Authorization", "Bearer "+c.Token)
}

func (c Client) service() controlv1connect.ControlServiceClient {
	return controlv1connect.NewControlServiceClient(c, c.Route.URL, connect.WithReadMaxBytes(maxReplyBytes))
}

// Deadline returns when the server will exit, or the zero time if its provider keeps the deadline.
// An answer also shows that the server is ready.
func (c Client) Deadline(ctx context.Context) (time.Time, error) {
	reply, err := c.service().GetDeadline(ctx, &controlv1.GetDeadlineRequest{})
	if err != nil || reply.GetDeadline() == nil {
		return time.Time{}, CallError(ctx, err)
	}
	return reply.GetDeadline().AsTime(), nil
}

// SetLifetime moves the deadline to this long from now.
func (c Client) SetLifetime(ctx context.Context, lifetime time.Duration) error {
	deadline, err := DeadlineAfter(lifetime)
	if err != nil {
		return err
	}
	_, err = c.service().SetDeadline(ctx, &controlv1.SetDeadlineRequest{Deadline: deadline})
	return CallError(ctx, err)
}

// Await returns once the server is ready. It tries again only after a failure to connect.
func (c Client) Await(ctx context.Context) error {
	return poll.Until(ctx, func() (bool, error) {
		_, err := c.Deadline(ctx)
		if errors.Is(err, contract.ErrConnection) {
			return false, nil
		}
		if err != nil && ctx.Err() != nil {
			return false, nil // poll.Until reports why ctx ended, which says more
		}
		return true, err
	})
}

// CheckLifetime refuses a lifetime that is not positive.
func CheckLifetime(lifetime time.Duration) error {
	if lifetime <= 0 {
		return contract.ErrInvalidArgument.Errorf("the lifetime %v is not positive", lifetime)
	}
	return nil
}

// DeadlineAfter returns the deadline of a lifetime that starts now.
func DeadlineAfter(lifetime time.Duration) (*timestamppb.Timestamp, error) {
	if err := CheckLifetime(lifetime); err != nil {
		return nil, err
	}
	return timestamppb.New(time.Now().Add(lifetime)), nil
}

// CallError turns the error of a failed call into a [contract.Error]. It returns nil for nil.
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
