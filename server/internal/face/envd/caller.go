package envd

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
)

const defaultKeepalive = 90 * time.Second

// caller is an authenticated request.
type caller struct {
	face     *Face
	identity policy.Identity
	request  *http.Request
	user     string           // as the request names it
	who      *account.Account // set by admit
	writer   corkWriter
}

type callerKey struct{}

func callerOf(ctx context.Context) *caller { return ctx.Value(callerKey{}).(*caller) }

// admit admits the call as an endpoint. Message is its request, if it is an RPC.
func (c *caller) admit(id contract.EndpointID, message proto.Message) (*admission.Call, error) {
	call, err := c.face.Gate.Admit(c.identity, id, c.request.Method)
	if err != nil {
		return nil, err
	}
	if c.who == nil {
		c.who, err = account.Lookup(cmp.Or(c.user, c.face.DefaultUser))
	}
	if err == nil {
		err = call.User(c.who.UID)
	}
	if err = cmp.Or(err, checkSize(call, message)); err != nil {
		call.Finish(err)
		return nil, err
	}
	return call, nil
}

// finish does not count it as a failure that the caller left, which is how a stream ends.
func finish(call *admission.Call, err error) {
	if errors.Is(err, context.Canceled) {
		err = nil
	}
	call.Finish(err)
}

func checkSize(call *admission.Call, message proto.Message) error {
	if most := call.PolicyLimit(limits.MaxRequestBytes); most > 0 && int64(proto.Size(message)) > most {
		return admission.RequestTooLarge(most)
	}
	return nil
}

// admitted runs an RPC as an endpoint.
func admitted[Reply any](ctx context.Context, id contract.EndpointID, request proto.Message,
	handle func(*caller, *admission.Call) (*Reply, error),
) (reply *Reply, err error) {
	c := callerOf(ctx)
	call, err := c.admit(id, request)
	if err == nil {
		defer func() { finish(call, err) }()
		reply, err = handle(c, call)
	}
	return reply, wire.ToRPCError(err)
}

// Milliseconds converts a request's timeout_ms. One too large to represent is as good as for ever.
func Milliseconds(n uint64) time.Duration {
	return time.Duration(min(n, uint64(math.MaxInt64/time.Millisecond))) * time.Millisecond
}

// keepalive returns the silence after which a stream sends a keepalive event.
func (c *caller) keepalive() time.Duration {
	seconds, err := strconv.ParseUint(c.request.Header.Get("Keepalive-Ping-Interval"), 10, 16)
	if err != nil || seconds == 0 {
		return defaultKeepalive
	}
	return time.Duration(seconds) * time.Second
}
