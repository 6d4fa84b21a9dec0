package clienttest

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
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

func (p fakeProvider) Events(_ context.Context, id string) iter.Seq2[provider.Event, error] {
	return func(yield func(provider.Event, error) bool) {
		p.mu.Lock()
		m := p.machines[id]
		p.mu.Unlock()
		if m == nil {
			yield(provider.Event{}, noSandbox(id))
			return
		}
		var record []provider.Event
		m.update(func() { record = slices.Clone(m.record) })
		for _, event := range record {
			if !yield(event, nil) {
				return
			}
		}
	}
}
