package transport

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

var errSilent = errors.New("the connection went silent")

type promptKey struct{}

// Prompt marks requests that the server answers, or keeps alive, without delay.
// Silence on one is a lost connection. Any other request may wait for as long
// as the server answers a health check.
func Prompt(ctx context.Context) context.Context { return context.WithValue(ctx, promptKey{}, true) }

// watchdog ends a request that has waited on the network for too long. It
// rests while the caller is not reading.
type watchdog struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	unhook  func() bool
	timer   *time.Timer
	limit   time.Duration
	waiting atomic.Bool
}

func (l *Link) watch(parent context.Context) *watchdog {
	dog := &watchdog{limit: l.silence()}
	dog.ctx, dog.cancel = context.WithCancelCause(parent)
	dog.unhook = context.AfterFunc(l.life, func() { dog.cancel(context.Cause(l.life)) })
	if l.life.Err() != nil {
		dog.cancel(context.Cause(l.life))
	}
	dog.timer = time.AfterFunc(time.Hour, func() {
		if parent.Value(promptKey{}) != nil || !l.Healthy(dog.ctx) {
			dog.cancel(errSilent)
		} else if dog.waiting.Load() {
			dog.timer.Reset(dog.limit)
		}
	})
	dog.wake()
	return dog
}

// Healthy reports whether the service answers a health check.
func (l *Link) Healthy(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, l.silence())
	defer cancel()
	health, _ := contract.LookupEndpoint(contract.EndpointHealth)
	request, err := http.NewRequestWithContext(ctx, health.Method, l.URL+health.Path, nil)
	if err != nil {
		return false
	}
	request.Header = l.header
	response, err := l.base.RoundTrip(request)
	if err != nil {
		return false
	}
	response.Body.Close()
	return response.StatusCode < http.StatusInternalServerError
}

func (d *watchdog) wake() {
	d.waiting.Store(true)
	d.timer.Reset(d.limit)
}

func (d *watchdog) rest() {
	d.waiting.Store(false)
	d.timer.Stop()
}

func (d *watchdog) stop() {
	d.unhook()
	d.cancel(nil)
}

func (d *watchdog) explain(err error) error {
	if err != nil && errors.Is(context.Cause(d.ctx), errSilent) {
		return errSilent
	}
	return err
}

type watchedBody struct {
	body io.ReadCloser
	dog  *watchdog
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.dog.wake()
	n, err := b.body.Read(p)
	b.dog.rest()
	return n, b.dog.explain(err)
}

func (b *watchedBody) Close() error {
	defer b.dog.stop()
	return b.body.Close()
}
