package conformance

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const maxReplyBytes = 64 << 20

// probe is what a case works with. A method that finds a fault ends the case.
type probe struct {
	*suite
	ctx      context.Context
	called   map[string]bool
	cleanups []func()
	scratch  string
}

// attempt runs a step under the time limit, and catches its verdict.
func (p *probe) attempt(ctx context.Context, step func()) (result Result) {
	var cancel context.CancelFunc
	p.ctx, cancel = context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	defer func() {
		switch thrown := recover().(type) {
		case nil:
		case Result:
			result = thrown
		default:
			panic(thrown)
		}
	}()
	step()
	return Result{Status: Passed}
}

func (p *probe) fail(format string, args ...any) {
	panic(Result{Status: Failed, Message: fmt.Sprintf(format, args...)})
}

func (p *probe) skip(format string, args ...any) {
	panic(Result{Status: Skipped, Message: fmt.Sprintf(format, args...)})
}

func (p *probe) check(what string, err error) {
	if err != nil {
		p.fail("%s: %v", what, err)
	}
}

func (p *probe) expect(what string, got, want any) { p.check(what, match(want, got)) }

func (p *probe) cleanup(undo func()) { p.cleanups = append(p.cleanups, undo) }

// need skips the case unless the caller may use the endpoints.
func (p *probe) need(ids ...string) {
	for _, id := range ids {
		switch entry, listed := p.discovered.Endpoints[id]; {
		case routes[id].group == "core" || entry.Allowed:
		case !listed:
			p.skip("the target has no %s", id)
		case entry.Enabled:
			p.skip("the token may not use %s", id)
		default:
			p.skip("%s is off", id)
		}
	}
}

// eventually waits until the condition has no complaint.
func (p *probe) eventually(what string, condition func() error) {
	deadline, _ := p.ctx.Deadline()
	for pause := time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := condition()
		if err == nil {
			return
		}
		if time.Until(deadline) < p.Timeout/10 {
			p.fail("waiting for %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}

// request builds a call of an endpoint. An argument goes into the path if that names it,
// and else into the body of a POST or the query.
func (p *probe) request(id string, args object) *http.Request {
	route := routes[id]
	path, rest, query := route.path, object{}, url.Values{}
	for name, value := range args {
		if strings.Contains(path, "{"+name+"}") {
			path = strings.Replace(path, "{"+name+"}", url.PathEscape(fmt.Sprint(value)), 1)
		} else {
			rest[name] = value
			query.Set(name, fmt.Sprint(value))
		}
	}
	if route.method == http.MethodPost {
		return p.raw(route.method, path, bytes.NewReader(encode(rest)))
	}
	return p.raw(route.method, path+"?"+query.Encode(), nil)
}

// raw builds a request for a path, which may have a query.
func (p *probe) raw(method, target string, body io.Reader) *http.Request {
	path, query, _ := strings.Cut(target, "?")
	request, err := http.NewRequestWithContext(p.ctx, method, address(p.base, path, query), body)
	p.check(method+" "+path, withoutURL(err))
	if request.Header = p.header(); body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	return request
}

func (p *probe) header() http.Header {
	header := http.Header{}
	if p.Token != "" {
		header.Set("Authorization", "Bearer "+p.Token)
		header.Set("X-Access-Token", p.Token)
	}
	maps.Copy(header, p.Header.Clone())
	return header
}

func withoutURL(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}

// open sends a request that amounts to the endpoint id, which may be empty.
func (p *probe) open(id string, request *http.Request) *reply {
	if id != "" {
		p.need(id)
		p.called[id] = true
	}
	r := &reply{probe: p, id: id, what: request.Method + " " + strings.TrimPrefix(request.URL.Path, strings.TrimRight(p.base.Path, "/"))}
	response, err := p.transport.RoundTrip(request)
	p.check(r.what, err)
	context.AfterFunc(p.ctx, func() { response.Body.Close() })
	r.response, r.status = response, response.StatusCode
	return r
}

func (p *probe) send(id string, request *http.Request) *reply { return p.open(id, request).read() }

func (p *probe) call(id string, args object) *reply { return p.send(id, p.request(id, args)) }

// reply is an answer, whose body is there after read.
type reply struct {
	*probe
	id, what string
	response *http.Response
	status   int
	body     []byte
}

func (r *reply) read() *reply {
	var err error
	r.body, err = io.ReadAll(io.LimitReader(r.response.Body, maxReplyBytes))
	r.check(r.what+": reading the reply", err)
	return r
}

// has checks the status and the media type. A refusal that the endpoint's published
// rules may explain is no fault of the target, and skips the case.
func (r *reply) has(status int, mediaType string) *reply {
	if r.status != status {
		if r.body == nil {
			r.read()
		}
		refused := r.status == http.StatusForbidden || r.status == http.StatusRequestEntityTooLarge || r.status == http.StatusTooManyRequests
		if refused && r.discovered.Endpoints[r.id].restricted() {
			r.skip("the policy of %s refuses this case: %s", r.id, excerpt(r.body))
		}
		if r.status == http.StatusServiceUnavailable && routes[r.id].group == "browser" {
			r.skip("the target has no browser")
		}
		r.fail("%s: got status %d, want %d: %s", r.what, r.status, status, excerpt(r.body))
	}
	if got := r.response.Header.Get("Content-Type"); !strings.HasPrefix(got, mediaType) {
		r.fail("%s: got Content-Type %q, want %s", r.what, got, mediaType)
	}
	return r
}

func (r *reply) is(status int, want any) any {
	value, err := decode(r.has(status, "application/json").body)
	r.check(r.what+": the reply is no JSON", err)
	r.expect(r.what, value, want)
	return value
}

func (r *reply) ok(want any) any { return r.is(http.StatusOK, want) }

// fails checks an error by its type.
func (r *reply) fails(status int, errorType string) {
	r.is(status, object{"error": text, "type": errorType})
}

// refuses checks a coded error.
func (r *reply) refuses(status int, errorType, code string) {
	r.is(status, object{"error": text, "type": errorType, "code": code, "endpoint": r.id})
}

func (r *reply) invalid() { r.fails(http.StatusBadRequest, "ValueError") }

func b64(data string) string { return base64.StdEncoding.EncodeToString([]byte(data)) }

func (p *probe) unbase64(value any, name string) []byte {
	data, err := base64.StdEncoding.Strict().DecodeString(member[string](value, name))
	p.check(name, err)
	return data
}
