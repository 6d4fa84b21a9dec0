package commands

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/agent-sandbox-go/abx/contract"
)

// Route is an HTTP route that a Python file adds to the server.
type Route struct {
	contract.Endpoint
	python *python
}

var (
	routePath     = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(/|(/([\w.~-]+|\{\w+\}))+)$`) })
	pathParameter = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\{(\w+)\}`) })
)

// checkRoutes refuses a route that could never be reached, or whose name is taken.
func checkRoutes(routes []Route) error {
	refuse := contract.ErrConfig.Errorf
	shape := func(e contract.Endpoint) string { return e.Method + pathParameter().ReplaceAllString(e.Path, "{}") }
	earlier := contract.Endpoints()
	for _, route := range routes {
		if !slices.Contains([]string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}, route.Method) {
			return refuse("the route %q needs the method GET, POST, PUT, PATCH or DELETE", route.ID)
		}
		if !routePath().MatchString(route.Path) {
			return refuse("the route %q needs a path like /reports/{name}", route.ID)
		}
		for _, other := range earlier {
			if other.ID == route.ID || shape(other) == shape(route.Endpoint) {
				return refuse("the route %q has the name or the path of %q", route.ID, other.ID)
			}
		}
		earlier = append(earlier, route.Endpoint)
	}
	return nil
}

// Serve hands an admitted request to the route's function, and writes what that returns.
func (r Route) Serve(w http.ResponseWriter, request *http.Request) error {
	given, err := r.describe(request)
	if err != nil {
		return err
	}
	ctx, stream := request.Context(), rand.Text()
	given["stream"] = stream
	var response struct {
		Status  int
		Headers map[string]string
		Body    string
		Streams bool
	}
	// The function runs on if the caller hangs up, and a stream that it then opens must be closed.
	if err := r.ask(context.WithoutCancel(ctx), opRoute, string(r.ID), given, &response); err != nil {
		return err
	}
	if response.Streams {
		defer func() { _, _ = r.python.call(context.WithoutCancel(ctx), opClose, stream, nil) }() // it fails only if the worker has died
	}
	if response.Status < http.StatusOK || response.Status > 599 {
		return contract.ErrCommandFailed.Errorf("the route %q gave the status %d", r.ID, response.Status)
	}
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	for name, value := range response.Headers {
		w.Header().Set(name, value)
	}
	w.WriteHeader(response.Status)
	if !response.Streams {
		_, _ = io.WriteString(w, response.Body) // A caller who has gone needs no reply.
		return nil
	}
	// Each event is asked for once the one before it is sent, so a slow caller slows the function.
	for {
		if err := http.NewResponseController(w).Flush(); err != nil {
			return err
		}
		var event *[]byte
		if err := r.ask(ctx, opNext, stream, nil, &event); err != nil || event == nil {
			return err
		}
		if _, err := w.Write(*event); err != nil {
			return err
		}
	}
}

func (r Route) ask(ctx context.Context, op operation, name string, args map[string]any, reply any) error {
	result, err := r.python.call(ctx, op, name, args)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(result, reply); err != nil {
		return contract.ErrCommandFailed.Errorf("the route %q gave a malformed response: %w", r.ID, err)
	}
	return nil
}

// describe returns the fields of a ServerRequest.
func (r Route) describe(request *http.Request) (map[string]any, error) {
	data, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	var body map[string]json.RawMessage
	if request.Method == http.MethodPost || request.Method == http.MethodPut {
		body = map[string]json.RawMessage{}
	}
	if len(data) > 0 && json.Unmarshal(data, &body) != nil {
		return nil, contract.ErrInvalidArgument.Errorf("the body must be a JSON object")
	}
	headers, parameters := map[string]string{}, map[string]string{}
	for name, values := range request.Header {
		// Nothing that the server starts learns its tokens.
		if name != "Authorization" && name != "X-Access-Token" {
			headers[name] = strings.Join(values, ", ")
		}
	}
	for _, match := range pathParameter().FindAllStringSubmatch(r.Path, -1) {
		parameters[match[1]] = request.PathValue(match[1])
	}
	return map[string]any{
		"method": request.Method, "path": request.URL.Path, "query": request.URL.Query(), "headers": headers, "body": body, "path_params": parameters,
	}, nil
}
