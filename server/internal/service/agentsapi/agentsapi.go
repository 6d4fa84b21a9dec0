// Package agentsapi has the handlers of the agents group. They translate between OpenAI's
// wire and the engine, for calls that admission has let in.
package agentsapi

import (
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent"
	"github.com/agent-sandbox-go/abx/server/internal/route"
)

const (
	localHeader   = "X-Agent-Sandbox-Local"
	ignoredHeader = "X-Agent-Sandbox-Ignored-Params"
	runtimeHeader = "X-ABX-Adapter"
)

type handlers struct {
	gate   *admission.Gate
	engine *agent.Engine
}

// New returns the handlers. It does nothing to the engine.
func New(gate *admission.Gate, engine *agent.Engine) route.AgentsHandlers {
	return &handlers{gate, engine}
}

func (h *handlers) WriteAgentsError(w http.ResponseWriter, err error) {
	status, body := wire.ToAgentsError(err)
	if wait := contract.AsError(err).RetryAfter; wait > 0 {
		w.Header().Set("Retry-After", strconv.FormatInt(int64(wait/time.Second), 10))
	}
	if status < http.StatusInternalServerError {
		w.Header().Set("X-Should-Retry", "false")
	}
	_ = writeJSON(w, status, struct { // It always encodes.
		Error wire.AgentsError `json:"error"`
	}{body})
}

func writeJSON(w http.ResponseWriter, status int, body any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	w.Header().Set(localHeader, "1")
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(encoded)))
	w.WriteHeader(status)
	_, _ = w.Write(encoded) // A caller who has gone needs no reply.
	return nil
}

func (h *handlers) caller(call *admission.Call, r *http.Request) (*agent.Caller, error) {
	return h.engine.As(call.Identity.ID, r.Header.Get(runtimeHeader), agent.Guards{
		Enter:  func(path string) (string, error) { return call.Path(admission.Op(call.Endpoint.PathOp), path) },
		Allows: call.Allows, Env: call.Env,
	})
}

// begin reads a request, and returns the engine as its caller has it.
func begin[In any](h *handlers, r *http.Request, reading *reading) (*agent.Caller, *In, error) {
	in := new(In)
	if err := reading.request(r, in); err != nil {
		return nil, nil, err
	}
	c, err := h.caller(admission.From(r.Context()), r)
	return c, in, err
}

// none is the request of an endpoint that takes nothing.
type none struct{}

// serve answers a request with what the engine makes of it.
func serve[In, Out any](h *handlers, w http.ResponseWriter, r *http.Request, call func(*agent.Caller, *In) (*Out, error)) error {
	return serveAs(h, w, r, &reading{}, call)
}

func serveAs[In, Out any](h *handlers, w http.ResponseWriter, r *http.Request, reading *reading, call func(*agent.Caller, *In) (*Out, error)) error {
	c, in, err := begin[In](h, r, reading)
	if err != nil {
		return err
	}
	return reply[Out](w)(call(c, in))
}

func reply[Out any](w http.ResponseWriter) func(*Out, error) error {
	return func(out *Out, err error) error {
		if err != nil {
			return err
		}
		return writeJSON(w, http.StatusOK, out)
	}
}

// serveID is serve for a call that takes only the id in the path.
func serveID[Out any](h *handlers, w http.ResponseWriter, r *http.Request, name string, call func(*agent.Caller, string) (*Out, error)) error {
	return serve(h, w, r, func(c *agent.Caller, _ *none) (*Out, error) { return call(c, r.PathValue(name)) })
}

// serveUnder is serve for a call that takes the id in the path and a request.
func serveUnder[In, Out any](h *handlers, w http.ResponseWriter, r *http.Request, name string, call func(*agent.Caller, string, *In) (*Out, error)) error {
	return serve(h, w, r, func(c *agent.Caller, in *In) (*Out, error) { return call(c, r.PathValue(name), in) })
}

// serveUpdate is serveUnder for a request in which null clears a field.
func serveUpdate[In, Out any](h *handlers, w http.ResponseWriter, r *http.Request, name string, call func(*agent.Caller, string, *In) (*Out, error)) error {
	return serveAs(h, w, r, &reading{clearing: true}, func(c *agent.Caller, in *In) (*Out, error) { return call(c, r.PathValue(name), in) })
}

// servePair is serve for a call that takes only the two ids in the path.
func servePair[Out any](h *handlers, w http.ResponseWriter, r *http.Request, outer, inner string, call func(*agent.Caller, string, string) (*Out, error)) error {
	return serveID(h, w, r, inner, func(c *agent.Caller, id string) (*Out, error) { return call(c, r.PathValue(outer), id) })
}

func refuse(r *http.Request) error {
	return contract.ErrNotLocal.Errorf("%s is not served. %s", r.URL.Path, admission.From(r.Context()).Endpoint.Summary)
}
