package client

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

// Tracer is told of each call that a [Client] or one of its sandboxes makes. Package tracing has
// one for OpenTelemetry.
//
// It is called as the call begins, with a name such as "Files.Write", and returns the context in
// which the call runs. end is called once, with the call's error and its attributes. Those name
// the sandbox, a path, a program or a language, and never hold arguments, code, variables or content.
type Tracer func(ctx context.Context, call string) (_ context.Context, end func(err error, attributes []slog.Attr))

// observation is a call in progress. A nil one observes nothing.
type observation struct {
	ctx        context.Context
	call       string
	began      time.Time
	attributes []slog.Attr
	logger     *slog.Logger
	endTrace   func(error, []slog.Attr)
}

func (c *Client) observe(ctx context.Context, call string, attributes ...slog.Attr) (context.Context, *observation) {
	if c.logger == nil && c.tracer == nil {
		return ctx, nil
	}
	o := &observation{call: call, began: time.Now(), logger: c.logger}
	o.note(attributes...)
	if c.tracer != nil {
		ctx, o.endTrace = c.tracer(ctx, call)
	}
	o.ctx = ctx
	return ctx, o
}

func (s *Sandbox) observe(ctx context.Context, call string, attributes ...slog.Attr) (context.Context, *observation) {
	ctx, o := s.client.observe(ctx, call, attributes...)
	if o != nil {
		o.note(slog.String("sandbox", s.ID()))
	}
	return ctx, o
}

func (o *observation) note(attributes ...slog.Attr) {
	if o != nil {
		o.attributes = append(o.attributes, attributes...)
	}
}

// end takes a pointer so that it can be deferred.
func (o *observation) end(result *error) {
	if o == nil {
		return
	}
	err := *result
	// A program's status is its result, and no failure of the call.
	if exit, ok := errors.AsType[*ExitError](err); ok {
		o.note(slog.Int("exit_code", exit.Code))
		err = nil
	}
	if err != nil {
		o.note(slog.String("error_code", contract.AsError(err).Code))
	}
	if o.endTrace != nil {
		o.endTrace(err, o.attributes)
	}
	if o.logger == nil {
		return
	}
	if o.note(slog.Duration("duration", time.Since(o.began))); err != nil {
		o.note(slog.String("error", contract.AsError(err).Message))
	}
	o.logger.LogAttrs(o.ctx, slog.LevelDebug, "abx: "+o.call, o.attributes...)
}

// observeLoop observes each loop over a sequence as one call.
func observeLoop[T any](ctx context.Context, c *Client, call string, open func(context.Context) iter.Seq2[T, error], attributes ...slog.Attr) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		ctx, o := c.observe(ctx, call, attributes...)
		var last error
		defer o.end(&last)
		for item, err := range open(ctx) {
			if last = err; !yield(item, err) {
				return
			}
		}
	}
}
