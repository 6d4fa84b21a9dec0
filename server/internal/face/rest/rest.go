// Package rest serves the endpoints as JSON over HTTP, with server-sent events
// and WebSockets for those that stream.
package rest

import (
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/route"
)

const jsonType = "application/json; charset=utf-8"

// errPanicked is what the audit log is told if a handler does not return.
var errPanicked = errors.New("the handler panicked")

type face struct{ gate *admission.Gate }

// New returns a handler of the routes, which answers 404 for all else.
func New(gate *admission.Gate, routes []route.Route) http.Handler {
	f := &face{gate}
	router := echo.New()
	router.Pre(normalize)
	router.RouteNotFound("/*", notFound)
	pattern := strings.NewReplacer("{", ":", "}", "")
	for i := range routes {
		r := &routes[i]
		method := r.Method
		if r.Socket != nil {
			method = http.MethodGet
		}
		router.Add(method, pattern.Replace(r.Path), func(c echo.Context) error {
			parameters, ok := pathParameters(c)
			switch {
			case !ok:
				return notFound(c)
			case r.Socket != nil:
				f.serveSocket(c.Response(), c.Request(), r)
			default:
				f.serve(c.Response(), c.Request(), r, parameters)
			}
			return nil
		})
	}
	return router
}

// normalize has the router see the path escaped, and without trailing slashes.
func normalize(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		u := c.Request().URL
		u.RawPath = "/" + strings.TrimPrefix(strings.TrimRight(u.EscapedPath(), "/"), "/")
		return next(c)
	}
}

// pathParameters refuses a parameter that is not one whole segment, which the router lets through.
func pathParameters(c echo.Context) (map[string]string, bool) {
	parameters := map[string]string{}
	for _, name := range c.ParamNames() {
		value, err := url.PathUnescape(c.Param(name))
		if err != nil || value == "" || strings.Contains(c.Param(name), "/") {
			return nil, false
		}
		parameters[name] = value
	}
	return parameters, true
}

func notFound(c echo.Context) error {
	WriteError(c.Response(), "", contract.ErrRouteNotFound.Errorf("there is no route %s %s", c.Request().Method, c.Request().URL.Path))
	return nil
}

// WriteError replies with an error of an endpoint, or of none.
func WriteError(w http.ResponseWriter, id contract.EndpointID, err error) {
	if wait := contract.AsError(err).RetryAfter; wait > 0 {
		w.Header().Set("Retry-After", strconv.FormatInt(int64(wait/time.Second), 10))
	}
	status, body := wire.MarshalError(id, err)
	writeJSON(w, status, body)
}

func writeJSON(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", jsonType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // A caller who has gone needs no reply.
}

func (f *face) serve(w *echo.Response, request *http.Request, r *route.Route, parameters map[string]string) {
	call, err := f.gate.Enter(request.Header, r.ID, request.Method)
	if err == nil {
		defer call.Finish(errPanicked)
		x := exchange{w: w, request: request, route: r, call: call, parameters: parameters}
		err = x.run(admission.WithCall(request.Context(), call))
		call.Finish(x.audited(err))
	}
	switch {
	case err == nil:
	case w.Committed:
		// Cutting the connection keeps half a reply from passing for a whole one.
		panic(http.ErrAbortHandler)
	case r.WriteError != nil:
		r.WriteError(w, err)
	default:
		WriteError(w, r.ID, err)
	}
}
