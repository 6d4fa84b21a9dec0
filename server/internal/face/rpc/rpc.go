// Package rpc serves the endpoints over Connect, gRPC and gRPC-Web.
package rpc

import (
	"context"
	"errors"
	"net/http"
	"sync"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/face/oversize"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
	"github.com/agent-sandbox-go/abx/server/internal/route"
)

// Prefix begins the path of every procedure.
const Prefix = "/abx.v1."

// maxPiece bounds one message of an upload, whose max_request_bytes covers the whole file.
const maxPiece = 16 << 20

type face struct {
	gate       *admission.Gate
	errors     *connect.ErrorWriter
	procedures map[string]*procedure
}

type procedure struct {
	*route.Route
	build   sync.Once
	handler http.Handler
}

// New returns a handler of the routes' procedures.
func New(gate *admission.Gate, routes []route.Route) http.Handler {
	f := &face{gate: gate, errors: connect.NewErrorWriter(), procedures: map[string]*procedure{}}
	for i := range routes {
		f.procedures[routes[i].Procedure] = &procedure{Route: &routes[i]}
	}
	return f
}

// errUndelivered is what the audit log is told if a request never reaches its handler.
var errUndelivered = contract.ErrInvalidArgument

// ServeHTTP admits a call before any of its body is read.
func (f *face) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	p := f.procedures[request.URL.Path]
	if p == nil {
		_ = f.errors.Write(w, request, connect.NewError(connect.CodeUnimplemented, errors.New("there is no such procedure")))
		return
	}
	call, err := f.gate.Enter(request.Header, p.ID, request.Method)
	if err != nil {
		_ = f.errors.Write(w, request, wire.ToRPCError(err)) // A caller who has gone needs no reply.
		return
	}
	defer call.Finish(errUndelivered)
	limit := int64(call.Limit(limits.MaxRequestBytes))
	message := limit
	if p.Upload != nil && (limit <= 0 || limit > maxPiece) {
		message = maxPiece
	}
	p.build.Do(func() { p.handler = p.newHandler(int(message)) })
	request = request.WithContext(admission.WithCall(request.Context(), call))
	request.Body = oversize.Guard(request, int(message))
	if p.Upload != nil && limit > 0 {
		request.Body = http.MaxBytesReader(w, request.Body, limit)
	}
	p.handler.ServeHTTP(w, request)
}

// envelope lets one instance of Connect's generic handlers carry every message type.
type envelope struct{ proto.Message }

func (p *procedure) newHandler(limit int) http.Handler {
	options := connect.WithHandlerOptions(
		oversize.Limit(limit),
		// Compressing costs more than it saves between a sandbox and its client.
		connect.WithCompressMinBytes(1<<31-1),
		connect.WithRequestInitializer(func(_ connect.Spec, message any) error {
			message.(*envelope).Message = p.NewRequest()
			return nil
		}),
	)
	switch {
	case p.Unary != nil:
		return connect.NewUnaryHandlerSimple(p.Procedure, func(ctx context.Context, in *envelope) (*envelope, error) {
			var out proto.Message
			err := wire.Validate(in.Message)
			if err == nil {
				out, err = p.Unary(ctx, in.Message)
			}
			return &envelope{out}, finish(ctx, err)
		}, options)
	case p.Upload != nil:
		return connect.NewClientStreamHandlerSimple(p.Procedure, func(ctx context.Context, stream *connect.ClientStream[envelope]) (*envelope, error) {
			out, err := p.upload(ctx, stream)
			return &envelope{out}, finish(ctx, err)
		}, options)
	case p.Socket != nil:
		return connect.NewBidiStreamHandler(p.Procedure, func(ctx context.Context, stream *connect.BidiStream[envelope, envelope]) error {
			return finish(ctx, p.converse(ctx, stream))
		}, options)
	default:
		return connect.NewServerStreamHandlerSimple(p.Procedure, func(ctx context.Context, in *envelope, stream *connect.ServerStream[envelope]) error {
			return finish(ctx, p.stream(ctx, in.Message, stream))
		}, options)
	}
}

func finish(ctx context.Context, err error) error {
	admission.From(ctx).Finish(err)
	return wire.ToRPCError(err)
}
