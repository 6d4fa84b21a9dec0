// Package route binds each endpoint to its handler, in a form that a face can
// serve without knowing any endpoint. [Handlers] is generated from proto/, so an
// RPC without a handler fails the build.
package route

import (
	"context"
	"io"
	"net/http"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
)

// Send delivers one message of a stream. It is not safe for concurrent use.
type Send = func(proto.Message) error

// Receive waits for the caller's next message. It returns io.EOF after the last.
type Receive = func() (proto.Message, error)

// Route is an endpoint and its handler. One of the handler fields is set.
type Route struct {
	contract.Endpoint
	// Procedure is the path of the RPC. A plain endpoint has none.
	Procedure      string
	request, reply proto.Message // nil pointers of the right types

	Unary func(context.Context, proto.Message) (proto.Message, error)
	// Events sends a message that holds no event to begin the stream, and whenever it
	// is about to wait. A face may keep events back until then.
	Events func(context.Context, proto.Message, Send) error
	// Upload is given the content, which reaches its end only if the whole request was sound.
	Upload   func(context.Context, proto.Message, io.Reader) (proto.Message, error)
	Download func(context.Context, proto.Message, io.Writer) (proto.Message, error)
	// Socket is given the first message, and then receives the rest.
	Socket func(context.Context, proto.Message, Receive, Send) error
	// Plain finds path parameters with the request's PathValue. An error that it
	// returns before replying goes to WriteError, as a refusal does.
	Plain      func(http.ResponseWriter, *http.Request) error
	WriteError func(http.ResponseWriter, error)
}

// NewRequest returns an empty request.
func (r *Route) NewRequest() proto.Message { return r.request.ProtoReflect().New().Interface() }

// NewReply returns an empty reply.
func (r *Route) NewReply() proto.Message { return r.reply.ProtoReflect().New().Interface() }

func newRoute[In, Out proto.Message](id contract.EndpointID, procedure string) Route {
	var request In
	var reply Out
	endpoint, _ := contract.LookupEndpoint(id)
	return Route{Endpoint: endpoint, Procedure: procedure, request: request, reply: reply}
}

func unary[In, Out proto.Message](id contract.EndpointID, procedure string, handle func(context.Context, In) (Out, error)) Route {
	r := newRoute[In, Out](id, procedure)
	r.Unary = func(ctx context.Context, in proto.Message) (proto.Message, error) { return handle(ctx, in.(In)) }
	return r
}

func events[In, Out proto.Message](id contract.EndpointID, procedure string, handle func(context.Context, In, func(Out) error) error) Route {
	r := newRoute[In, Out](id, procedure)
	r.Events = func(ctx context.Context, in proto.Message, send Send) error {
		return handle(ctx, in.(In), func(out Out) error { return send(out) })
	}
	return r
}

func upload[In, Out proto.Message](id contract.EndpointID, procedure string, handle func(context.Context, In, io.Reader) (Out, error)) Route {
	r := newRoute[In, Out](id, procedure)
	r.Upload = func(ctx context.Context, in proto.Message, content io.Reader) (proto.Message, error) {
		return handle(ctx, in.(In), content)
	}
	return r
}

func download[In, Out proto.Message](id contract.EndpointID, procedure string, handle func(context.Context, In, io.Writer) (Out, error)) Route {
	r := newRoute[In, Out](id, procedure)
	r.Download = func(ctx context.Context, in proto.Message, content io.Writer) (proto.Message, error) {
		return handle(ctx, in.(In), content)
	}
	return r
}

func socket[In, Out proto.Message](id contract.EndpointID, procedure string,
	handle func(context.Context, In, func() (In, error), func(Out) error) error,
) Route {
	r := newRoute[In, Out](id, procedure)
	r.Socket = func(ctx context.Context, first proto.Message, receive Receive, send Send) error {
		return handle(ctx, first.(In), func() (In, error) {
			message, err := receive()
			in, _ := message.(In)
			return in, err
		}, func(out Out) error { return send(out) })
	}
	return r
}

func plain(id contract.EndpointID, writeError func(http.ResponseWriter, error), handle func(http.ResponseWriter, *http.Request) error) Route {
	endpoint, _ := contract.LookupEndpoint(id)
	return Route{Endpoint: endpoint, Plain: handle, WriteError: writeError}
}

// TooLarge is the refusal of a request above max_request_bytes.
func TooLarge(limit int64) error {
	err := contract.ErrPayloadTooLarge.Errorf("the request is above the limit of %d bytes", limit)
	err.Limit = limit
	return err
}
