package clienttest

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// AddEvent adds an event to a live sandbox's record, such as a refused connection. An event without a time gets the present one.
func (f *Fake) AddEvent(sandboxID string, event client.Event) {
	f.t.Helper()
	if err := (fakeProvider{f}).with(strings.TrimPrefix(sandboxID, "fake:"), func(m *machine) { m.note(event) }); err != nil {
		f.t.Error(err)
	}
}

// note adds to the record, unless that has its last event already.
func (m *machine) note(event provider.Event) {
	if event.Time.IsZero() {
		event.Time = time.Now()
	}
	m.update(func() {
		if n := len(m.record); n == 0 || m.record[n-1].Kind != provider.EventEnded {
			m.record = append(m.record, event)
		}
	})
}

// end records the reason first, so that whoever finds the sandbox gone can read it.
func (m *machine) end(reason string) {
	m.note(provider.Event{Kind: provider.EventEnded, Message: reason})
	m.stop()
}

// noteStart records the start of a command or a cell, and returns the function that records its end.
func (m *machine) noteStart(kind provider.EventKind, id, text string) (ended func(status int)) {
	began := time.Now()
	m.note(provider.Event{Kind: kind, CommandID: id, Message: text})
	return func(status int) {
		m.note(provider.Event{
			Kind: provider.EventExit, CommandID: id, ExitCode: &status, Duration: time.Since(began), Message: fmt.Sprintf("exit status %d: %s", status, text),
		})
	}
}

func (p fakeProvider) Events(ctx context.Context, id string) iter.Seq2[provider.Event, error] {
	return p.events(ctx, id, false)
}

func (p fakeProvider) FollowEvents(ctx context.Context, id string) iter.Seq2[provider.Event, error] {
	return p.events(ctx, id, true)
}

func (p fakeProvider) events(ctx context.Context, id string, follow bool) iter.Seq2[provider.Event, error] {
	return func(yield func(provider.Event, error) bool) {
		p.mu.Lock()
		m := p.machines[id]
		p.mu.Unlock()
		if m == nil {
			yield(provider.Event{}, noSandbox(id))
			return
		}
		for seen, more := 0, true; more; more = follow {
			var fresh []provider.Event
			if err := m.await(ctx, func() bool { fresh = slices.Clone(m.record[seen:]); return len(fresh) > 0 }); err != nil {
				yield(provider.Event{}, contract.AsError(err))
				return
			}
			for _, event := range fresh {
				if seen++; !yield(event, nil) || event.Kind == provider.EventEnded {
					return
				}
			}
		}
	}
}
