package sessions

import (
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
)

// batchBytes bounds what a stream holds in memory at once, beyond one event.
const batchBytes = 256 << 10

// Stream follows a session's log, as session events or as response events. It must be closed.
type Stream[T any] struct {
	logs    *Logs
	owner   string
	session string
	// read is the number of the last event that was read.
	read uint64
	// translate appends to out what an event of the log becomes, and reports whether the stream ends with it.
	translate func(l *Log, event *api.Event, newest bool, out *[]T) (last bool)
	over      bool
}

func newStream[T any](ls *Logs, owner, session string, after uint64, translate func(*Log, *api.Event, bool, *[]T) bool) (*Stream[T], error) {
	if err := ls.watchers.add(session); err != nil {
		return nil, err
	}
	return &Stream[T]{logs: ls, owner: owner, session: session, read: after, translate: translate}, nil
}

// Close stops counting the stream against its session's limit.
func (s *Stream[T]) Close() { s.logs.watchers.release(s.session) }

// Next waits for events, and returns [io.EOF] after the last. If ctx ends, the stream can still go on.
func (s *Stream[T]) Next(ctx context.Context) (events []T, err error) {
	for closed := false; !s.over; {
		changed := s.logs.watchers.watch(s.session)
		before := s.read
		err := s.logs.db.View(s.owner, func(t *store.Tx) error { return s.fill(t, &events) })
		switch {
		case store.IsNotFound(err) && Listed(s.session):
			return nil, io.EOF
		case err != nil || len(events) > 0:
			return events, err
		case s.read > before:
			continue
		case closed:
			return nil, store.ErrStopping
		}
		select {
		case <-changed:
		case <-s.logs.watchers.drained:
			closed = true
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, io.EOF
}

// fill reads the next batch of events.
func (s *Stream[T]) fill(t *store.Tx, events *[]T) error {
	l, err := s.logs.Open(t, s.session)
	if err != nil {
		return err
	}
	newest, err := l.keeps(s.read)
	for size := 0; err == nil && s.read < newest && size < batchBytes && !s.over; {
		s.read++
		size += len(l.entries().Raw(eventKey(s.read)))
		s.over = s.translate(l, l.Event(s.read), s.read == newest, events)
	}
	return err
}

// keeps returns the number of the newest event. It fails if the events that follow after have been trimmed.
func (l *Log) keeps(after uint64) (newest uint64, err error) {
	oldest, newest := l.Span()
	if after+1 < oldest {
		return 0, contract.ErrEventsExpired.Errorf("the events from %d to %d are no longer kept", after+1, oldest-1)
	}
	return newest, nil
}

// Events follows a listed session until it is idle with nothing newer. after is an event's number or id,
// "0" for all that is kept, or "" for the present. With endIfNew, a session that never had a turn counts as idle.
func (ls *Logs) Events(owner, id, after string, endIfNew bool) (*Stream[api.Event], error) {
	var start uint64
	err := ls.db.View(owner, func(t *store.Tx) error {
		l, err := ls.OpenListed(t, id)
		if err != nil {
			return err
		}
		start, err = l.position(after)
		return err
	})
	if err != nil {
		return nil, err
	}
	return newStream(ls, owner, id, start, func(_ *Log, event *api.Event, newest bool, out *[]api.Event) bool {
		*out = append(*out, *event)
		return newest && (event.Type == api.SessionIdle || endIfNew && event.Type == api.SessionCreated)
	})
}

// position returns the number of the event that a stream starts after.
func (l *Log) position(after string) (uint64, error) {
	oldest, newest := l.Span()
	if after == "" {
		return newest, nil
	}
	start, err := strconv.ParseUint(strings.TrimPrefix(after, "evt_"), 10, 64)
	if err != nil || start > newest {
		return 0, shape.Invalid("after", "must be 0 or the id of an event, of which the newest is %d", newest)
	}
	if start == 0 {
		return oldest - 1, nil
	}
	_, err = l.keeps(start)
	return start, shape.About("after", err)
}

// AwaitTurn waits for a turn to end, and then calls ended in a read-only transaction.
func (ls *Logs) AwaitTurn(ctx context.Context, owner, session, turnID string, ended func(*Log)) error {
	// Start one event back, so that there is an event to look at even if the turn has already ended.
	var before uint64
	err := ls.db.View(owner, func(t *store.Tx) error {
		_, newest := ls.log(t, session).Span()
		before = max(newest, 1) - 1
		return nil
	})
	if err != nil {
		return err
	}
	stream, err := newStream(ls, owner, session, before, func(l *Log, _ *api.Event, newest bool, _ *[]struct{}) bool {
		over := newest && !slices.Contains(l.Session().Unfinished, turnID)
		if over {
			ended(l)
		}
		return over
	})
	if err != nil {
		return err
	}
	defer stream.Close()
	if _, err = stream.Next(ctx); errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
