// Package control is the face that a sandbox's provider uses: the deadline, the journal,
// and connections to ports inside. It is outside the policy and takes only the launch token.
package control

import (
	"context"
	"crypto/subtle"
	"net/http"
	"strings"
	"sync/atomic"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/contract/controlv1/controlv1connect"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/deadline"
	"github.com/agent-sandbox-go/abx/server/internal/journal"
)

// Prefix begins every path of this face.
const Prefix = "/abx.control.v1"

// New returns the face. serving ends when the server is to exit, and end is nil if something
// outside ends the sandbox.
func New(serving context.Context, token string, end *deadline.Deadline, journal *journal.Journal) *Face {
	f := &Face{serving: serving, end: end, journal: journal}
	f.Renew(token)
	return f
}

// Face is an http.Handler.
type Face struct {
	// Measure, if it is set before the first request, serves control.UsagePath.
	Measure func() (*controlv1.MeasureResponse, error)

	serving context.Context
	token   atomic.Pointer[string]
	end     *deadline.Deadline
	journal *journal.Journal
}

// Renew replaces the token.
func (f *Face) Renew(token string) { f.token.Store(&token) }

func (f *Face) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	port, isTunnel := strings.CutPrefix(r.URL.Path, control.TunnelPath)
	switch err := f.authenticate(r.Header); {
	case err != nil && isTunnel:
		refuse(w, err)
	case err != nil:
		_ = connect.NewErrorWriter().Write(w, r, wire.ToRPCError(err))
	case isTunnel:
		tunnel(w, r, port)
	case r.URL.Path == control.JournalPath:
		f.serveJournal(w, r)
	case r.URL.Path == control.UsagePath && f.Measure != nil:
		if usage, err := f.Measure(); err != nil {
			refuse(w, err)
		} else {
			reply(w, usage)
		}
	default:
		// Built for each of these rare calls, so that starting the server costs nothing.
		_, service := controlv1connect.NewControlServiceHandler(f, connect.WithReadMaxBytes(1<<10))
		service.ServeHTTP(w, r)
	}
}

func (f *Face) authenticate(header http.Header) error {
	given, _ := strings.CutPrefix(header.Get("Authorization"), "Bearer ")
	if subtle.ConstantTimeCompare([]byte(given), []byte(*f.token.Load())) != 1 {
		return contract.ErrUnauthorized.Errorf("the control service takes only the sandbox's own token")
	}
	return nil
}

// GetDeadline implements the control service.
func (f *Face) GetDeadline(context.Context, *controlv1.GetDeadlineRequest) (*controlv1.GetDeadlineResponse, error) {
	if f.end == nil {
		return &controlv1.GetDeadlineResponse{}, nil
	}
	return &controlv1.GetDeadlineResponse{Deadline: timestamppb.New(f.end.At())}, nil
}

// SetDeadline implements the control service.
func (f *Face) SetDeadline(_ context.Context, in *controlv1.SetDeadlineRequest) (*controlv1.SetDeadlineResponse, error) {
	switch {
	case !in.GetDeadline().IsValid():
		return nil, wire.ToRPCError(contract.ErrInvalidArgument.Errorf("the deadline is missing or out of range"))
	case f.end == nil:
		return nil, wire.ToRPCError(contract.ErrConflict.Errorf("this sandbox's deadline is kept by its provider").
			Suggest("Set the lifetime through the provider."))
	case !f.end.Move(in.GetDeadline().AsTime()):
		return nil, wire.ToRPCError(contract.ErrSandboxNotFound.Errorf("the sandbox has passed its deadline"))
	}
	return &controlv1.SetDeadlineResponse{}, nil
}
