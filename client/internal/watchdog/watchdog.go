// Package watchdog ends an HTTP request whose connection has gone silent without closing.
//
// Silence alone proves that only where the server answers at once or sends keepalives. Any
// other request may just be slow. So it carries a name, and after each silence the server is
// asked, on another connection, how far it has got with the request of that name.
package watchdog

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract/wire"
)

// ErrSilent is the error of a request that a watchdog has ended.
var ErrSilent = errors.New("the connection went silent")

type (
	promptKey   struct{}
	silencesKey struct{}
)

// Prompt marks requests that the server answers, or keeps alive, without delay.
// One silence then means a lost connection.
func Prompt(ctx context.Context) context.Context { return context.WithValue(ctx, promptKey{}, true) }

// AtMost bounds requests to a server that is up but cannot say how far it has got, such as
// E2B's own. They end after this many silences in a row, and otherwise would wait for ever.
func AtMost(ctx context.Context, silences int) context.Context {
	return context.WithValue(ctx, silencesKey{}, silences)
}

// Transport is an http.RoundTripper that watches each request.
type Transport struct {
	Base http.RoundTripper
	// Silence is how long a request may wait on the network without any progress.
	Silence time.Duration
	// Health returns a request for the server's health check.
	Health func(context.Context) (*http.Request, error)
}

// Healthy reports whether the server answers a health check.
func (t *Transport) Healthy(ctx context.Context) bool {
	_, up := t.ask(ctx, "")
	return up
}

// ask makes a health check, and returns what it says of the call with this name, if anything.
func (t *Transport) ask(ctx context.Context, name string) (state string, up bool) {
	ctx, cancel := context.WithTimeout(ctx, t.Silence)
	defer cancel()
	request, err := t.Health(ctx)
	if err != nil {
		return "", false
	}
	if name != "" {
		request.Header.Set(wire.AskCallHeader, name)
	}
	t.dropIdleConnections()
	response, err := t.Base.RoundTrip(request)
	if err != nil {
		return "", false
	}
	response.Body.Close()
	return response.Header.Get(wire.CallStateHeader), response.StatusCode < http.StatusInternalServerError
}

// dropIdleConnections follows a silence, since what killed one connection may have killed them all.
func (t *Transport) dropIdleConnections() {
	if pool, ok := t.Base.(interface{ CloseIdleConnections() }); ok {
		pool.CloseIdleConnections()
	}
}

// RoundTrip sends the request. Only time spent waiting on the network counts as silence, and
// not time in which the caller produces the request's body or is not reading the reply.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	d := &dog{transport: t}
	d.ctx, d.cancel = context.WithCancelCause(request.Context())
	request = request.WithContext(d.ctx)
	if d.ctx.Value(promptKey{}) == nil {
		d.name = rand.Text()
		request.Header = request.Header.Clone()
		request.Header.Set(wire.CallHeader, d.name)
		if request.Body != nil && request.Body != http.NoBody && request.GetBody == nil {
			request.Body = sourceBody{request.Body, d}
		}
	}
	d.update(func() { d.waiting, d.timer = true, time.AfterFunc(t.Silence, d.bark) })
	response, err := t.Base.RoundTrip(request)
	d.update(func() { d.waiting = false })
	if err != nil || response.StatusCode == http.StatusSwitchingProtocols {
		defer d.cancel(nil)
		return response, d.explain(err)
	}
	response.Body = replyBody{response.Body, d}
	return response, nil
}

// dog watches one request.
type dog struct {
	transport *Transport
	ctx       context.Context
	cancel    context.CancelCauseFunc
	name      string // empty for a prompt request

	mu    sync.Mutex
	timer *time.Timer
	progress
	silences int // in a row
}

// progress changes whenever anything happens to a request.
type progress struct {
	steps    int64
	received int64 // bytes of the reply's body
	waiting  bool  // on the reply
	sourcing bool  // the caller is producing the request's body
}

// update records a step, and starts the silence anew.
func (d *dog) update(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	d.steps, d.silences = d.steps+1, 0
	if d.waiting {
		d.timer.Reset(d.transport.Silence)
	} else {
		d.timer.Stop()
	}
}

// bark runs after a silence.
func (d *dog) bark() {
	d.mu.Lock()
	d.silences++
	before, silences := d.progress, d.silences
	d.mu.Unlock()
	if !before.waiting {
		return
	}
	lost := d.name == "" || d.lost(before, silences)

	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.progress != before || d.ctx.Err() != nil:
	case lost:
		d.transport.dropIdleConnections()
		d.cancel(ErrSilent)
	default:
		d.timer.Reset(d.transport.Silence)
	}
}

// lost asks the server whether the silence is its own.
func (d *dog) lost(at progress, silences int) bool {
	silence := d.transport.Silence
	state, up := d.transport.ask(d.ctx, d.name)
	switch {
	case !up:
		return true
	case at.sourcing:
		return false
	case state == "":
		most, bounded := d.ctx.Value(silencesKey{}).(int)
		return bounded && silences >= most
	}
	var flushed, blockedMillis int64
	if _, err := fmt.Sscan(state, &flushed, &blockedMillis); err == nil && flushed <= at.received && blockedMillis < silence.Milliseconds()/2 {
		return false
	}
	// The server has ended the call, or has sent something, or is waiting for this side.
	// That may have happened only just now, so its bytes get some time to arrive.
	select {
	case <-time.After(silence / 3):
	case <-d.ctx.Done():
	}
	return true
}

func (d *dog) explain(err error) error {
	if err != nil && errors.Is(context.Cause(d.ctx), ErrSilent) {
		return ErrSilent
	}
	return err
}

// sourceBody is a request's body that the caller streams.
type sourceBody struct {
	io.ReadCloser
	dog *dog
}

func (b sourceBody) Read(p []byte) (int, error) {
	b.dog.update(func() { b.dog.sourcing = true })
	defer b.dog.update(func() { b.dog.sourcing = false })
	return b.ReadCloser.Read(p)
}

type replyBody struct {
	body io.ReadCloser
	dog  *dog
}

func (b replyBody) Read(p []byte) (int, error) {
	d := b.dog
	d.update(func() { d.waiting = true })
	n, err := b.body.Read(p)
	d.update(func() { d.waiting, d.received = false, d.received+int64(n) })
	return n, d.explain(err)
}

func (b replyBody) Close() error {
	defer b.dog.cancel(nil)
	return b.body.Close()
}
