package agent

import (
	"context"
	"io"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
)

const (
	maxStreams = 32
	// batchBytes bounds what a stream holds at once, beside one event.
	batchBytes = 256 << 10
)

// notify wakes the streams of a session.
func (e *Engine) notify(id string) {
	e.watching.Lock()
	defer e.watching.Unlock()
	if changed := e.changed[id]; changed != nil {
		close(changed)
		delete(e.changed, id)
	}
}

// Stream reads a session's log, as events of one wire or the other. It must be closed.
type Stream[T any] struct {
	caller  *Caller
	session string
	// read is the number of the last event that was read.
	read uint64
	// translate appends what an event amounts to, and reports whether the stream ends with it.
	translate func(l *sessionLog, event *api.Event, newest bool, out *[]T) (last bool)
	over      bool
}

func newStream[T any](c *Caller, session string, after uint64, translate func(*sessionLog, *api.Event, bool, *[]T) bool) (*Stream[T], error) {
	c.watching.Lock()
	defer c.watching.Unlock()
	if c.life.Err() != nil {
		return nil, errStopping
	}
	if listed(session) && c.streams[session] >= maxStreams {
		return nil, contract.ErrConcurrencyLimited.Errorf("a session may have %d streams at once", maxStreams).Suggest("Close one.")
	}
	c.streams[session]++
	c.readers.Add(1)
	return &Stream[T]{caller: c, session: session, read: after, translate: translate}, nil
}

// Close frees the stream's place.
func (s *Stream[T]) Close() {
	e := s.caller
	e.watching.Lock()
	defer e.watching.Unlock()
	if e.streams[s.session]--; e.streams[s.session] == 0 {
		delete(e.streams, s.session)
		delete(e.changed, s.session)
	}
	e.readers.Done()
}

func (s *Stream[T]) watch() <-chan struct{} {
	e := s.caller
	e.watching.Lock()
	defer e.watching.Unlock()
	if e.changed[s.session] == nil {
		e.changed[s.session] = make(chan struct{})
	}
	return e.changed[s.session]
}

// Next waits for events, and returns [io.EOF] after the last. If ctx ends, the stream can still go on.
func (s *Stream[T]) Next(ctx context.Context) (events []T, err error) {
	for closed := false; !s.over; {
		changed, before := s.watch(), s.read
		err := s.caller.transact(false, s.caller.owner, func(t *tx) error { return s.fill(t, &events) })
		switch {
		case isNotFound(err) && listed(s.session):
			return nil, io.EOF
		case err != nil || len(events) > 0:
			return events, err
		case s.read > before:
			continue
		case closed:
			return nil, errStopping
		}
		select {
		case <-changed:
		case <-s.caller.closed:
			closed = true
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, io.EOF
}

func (s *Stream[T]) fill(t *tx, events *[]T) error {
	l, err := t.openLog(s.session)
	if err != nil {
		return err
	}
	newest, err := l.keeps(s.read)
	for size := 0; err == nil && s.read < newest && size < batchBytes && !s.over; {
		s.read++
		size += len(l.entries().raw(eventKey(s.read)))
		s.over = s.translate(l, &l.entries().get(eventKey(s.read)).Event, s.read == newest, events)
	}
	return err
}

// keeps refuses a place in the log whose next event is gone.
func (l *sessionLog) keeps(after uint64) (newest uint64, err error) {
	oldest, newest := l.span()
	if after+1 < oldest {
		return 0, contract.ErrEventsExpired.Errorf("the events from %d to %d are no longer kept", after+1, oldest-1)
	}
	return newest, nil
}

// Events follows a session until it is idle with nothing newer. after is an event's
// number or id, 0 for all that is kept, or empty for the present.
func (c *Caller) Events(id, after string) (*Stream[api.Event], error) {
	return c.events(id, after, false)
}

// History follows a session from its creation until it is idle, which it may be at once.
func (c *Caller) History(id string) (*Stream[api.Event], error) { return c.events(id, "0", true) }

func (c *Caller) events(id, after string, endIfNew bool) (*Stream[api.Event], error) {
	start, err := read(c, inSession(id, func(l *sessionLog) (uint64, error) {
		oldest, newest := l.span()
		if after == "" {
			return newest, nil
		}
		start, err := strconv.ParseUint(strings.TrimPrefix(after, "evt_"), 10, 64)
		switch {
		case err != nil || start > newest:
			return 0, invalid("after", "must be 0 or the id of an event, of which the newest is %d", newest)
		case start == 0:
			return oldest - 1, nil
		}
		_, err = l.keeps(start)
		return start, about("after", err)
	}))
	if err != nil {
		return nil, err
	}
	return newStream(c, id, start, func(_ *sessionLog, event *api.Event, newest bool, out *[]api.Event) bool {
		*out = append(*out, *event)
		return newest && (event.Type == api.SessionIdle || endIfNew && event.Type == api.SessionCreated)
	})
}
