package envd

import (
	"context"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
)

// attempt reads the headers that order a request which changes files. It returns once
// nothing that the request supersedes can take effect any more.
func (c *caller) attempt() (*files.Attempt, error) {
	header := c.request.Header
	abandoned := strings.Fields(header.Get(wire.AbandonedHeader))
	if len(abandoned) > wire.MaxAbandoned {
		return nil, contract.ErrInvalidArgument.Errorf("%s may name at most %d changes", wire.AbandonedHeader, wire.MaxAbandoned)
	}
	var attempt *files.Attempt
	if value := header.Get(wire.ChangeHeader); value != "" {
		name, digits, _ := strings.Cut(value, " ")
		number, err := strconv.ParseUint(digits, 10, 31)
		if err != nil {
			return nil, contract.ErrInvalidArgument.Errorf("%s must be a name, a space and the number of the attempt", wire.ChangeHeader)
		}
		if attempt, err = c.face.changes.Attempt(c.request.Context(), c.scoped(name), int(number)); err != nil {
			return nil, err
		}
	}
	for _, name := range abandoned {
		if err := c.face.changes.Abandon(c.request.Context(), c.scoped(name)); err != nil {
			return nil, err
		}
	}
	return attempt, nil
}

// scoped keeps one identity from naming the changes of another.
func (c *caller) scoped(name string) string { return c.identity.ID + " " + name }

// admittedChange is [admitted] for an RPC that changes files.
func admittedChange[Reply any](ctx context.Context, id contract.EndpointID, request proto.Message,
	handle func(*caller, *admission.Call) (*Reply, error),
) (*Reply, error) {
	return admitted(ctx, id, request, func(c *caller, call *admission.Call) (*Reply, error) {
		attempt, err := c.attempt()
		if err != nil {
			return nil, err
		}
		done, err := attempt.Begin()
		if err != nil {
			return nil, err
		}
		defer done()
		return handle(c, call)
	})
}
