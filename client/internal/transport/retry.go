package transport

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/url"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

// ErrPaused is what a link's check returns for a paused sandbox.
var ErrPaused = errors.New("the sandbox is paused")

const (
	firstBackoff = 5 * time.Millisecond
	maxBackoff   = time.Second
)

// Lost returns err as a contract.ErrConnection, which marks a call as worth repeating.
func Lost(err error) error {
	// A refusal on this side of the connection would only be repeated by another attempt.
	if refusal, ok := errors.AsType[*contract.Error](err); ok && errors.Is(refusal, contract.ErrFeatureNotSupported) {
		return refusal
	}
	if inner, ok := errors.AsType[*url.Error](err); ok {
		err = inner.Err // the URL may be signed
	}
	return contract.ErrConnection.Errorf("lost the connection to the sandbox: %w", err)
}

// ContextError returns the coded error for a context that has ended.
func ContextError(ctx context.Context) error {
	cause := context.Cause(ctx)
	if _, coded := errors.AsType[*contract.Error](cause); coded || errors.Is(cause, ctx.Err()) {
		return contract.AsError(cause)
	}
	return contract.AsError(ctx.Err()).Kind.Errorf("%w: %w", ctx.Err(), cause)
}

// MillisecondsUntil returns the timeout_ms for a deadline, or 0 for the zero time.
// It rounds up, so that the server does not act before the deadline has passed here.
func MillisecondsUntil(deadline time.Time) uint64 {
	if deadline.IsZero() {
		return 0
	}
	return uint64(max(time.Until(deadline).Milliseconds(), 0)) + 1
}

// Explain turns a failed call's error into the one that its caller should see:
// the end of a context or of the sandbox, where that is the cause.
func (l *Link) Explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, contract.ErrConnection) && ctx.Err() == nil && l.life.Err() == nil {
		checkCtx, cancel := context.WithTimeout(ctx, l.Silence())
		defer cancel()
		if reason := l.check(checkCtx); errors.Is(reason, ErrPaused) {
			return contract.ErrConflict.Errorf("%w", reason).Suggest("Resume it first.")
		} else if reason != nil {
			return reason
		}
	}
	for _, c := range []context.Context{ctx, l.life} {
		if c.Err() != nil {
			return ContextError(c)
		}
	}
	return err
}

// Outage paces the attempts to get a connection back. The zero value is no outage.
type Outage struct {
	// OutlastPause keeps trying for as long as the sandbox is paused.
	OutlastPause bool

	since   time.Time
	backoff time.Duration
}

// Over notes that the connection works again.
func (o *Outage) Over() { o.since = time.Time{} }

// Wait returns nil when it is time for another attempt after err, and otherwise the final error.
func (o *Outage) Wait(ctx context.Context, l *Link, err error) error {
	err = l.Explain(ctx, err)
	switch paused := o.OutlastPause && errors.Is(err, ErrPaused); {
	case !paused && !errors.Is(err, contract.ErrConnection):
		return err
	case paused:
		o.since, o.backoff = time.Now(), maxBackoff
	case o.since.IsZero():
		o.since, o.backoff = time.Now(), firstBackoff
	case time.Since(o.since) >= l.patience:
		return err
	}
	timer := time.NewTimer(o.backoff/2 + rand.N(o.backoff/2))
	defer timer.Stop()
	o.backoff = min(2*o.backoff, maxBackoff)
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ContextError(ctx)
	case <-l.life.Done():
		return ContextError(l.life)
	}
}

// Retry makes a call that is safe to repeat until it gets through, or the
// link's patience ends.
func (l *Link) Retry(ctx context.Context, call func() error) error {
	var outage Outage
	for {
		err := call()
		if err == nil {
			return nil
		}
		if err = outage.Wait(ctx, l, err); err != nil {
			return err
		}
	}
}
