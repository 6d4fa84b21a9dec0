package sessions

import (
	"context"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
)

const (
	maxStreams = 32
	// streamGrace is how long streams have to send their last events when the server stops.
	streamGrace = 500 * time.Millisecond
)

// watchers counts the open streams of each session, and wakes them when its log grows.
type watchers struct {
	life context.Context
	// drained is closed when no more events will be appended.
	drained chan struct{}
	open    sync.WaitGroup

	mu     sync.Mutex
	counts map[string]int
	// changed has a channel that is closed at a session's next event.
	changed map[string]chan struct{}
}

func newWatchers(life context.Context) *watchers {
	return &watchers{life: life, drained: make(chan struct{}), counts: map[string]int{}, changed: map[string]chan struct{}{}}
}

func (w *watchers) add(id string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.life.Err() != nil {
		return store.ErrStopping
	}
	if Listed(id) && w.counts[id] >= maxStreams {
		return contract.ErrConcurrencyLimited.Errorf("a session may have %d streams at once", maxStreams).Suggest("Close one.")
	}
	w.counts[id]++
	w.open.Add(1)
	return nil
}

func (w *watchers) release(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.counts[id]--
	if w.counts[id] == 0 {
		delete(w.counts, id)
		delete(w.changed, id)
	}
	w.open.Done()
}

// watch returns a channel that is closed when the session next changes.
func (w *watchers) watch(id string) <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.changed[id] == nil {
		w.changed[id] = make(chan struct{})
	}
	return w.changed[id]
}

// notify wakes the streams of a session.
func (w *watchers) notify(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if changed := w.changed[id]; changed != nil {
		close(changed)
		delete(w.changed, id)
	}
}

// Drain gives the open streams a moment to send their last events. Call it once, after life has ended and the last event is appended.
func (ls *Logs) Drain() {
	w := ls.watchers
	// An add that saw life still going has counted its stream by the time the lock is free.
	w.mu.Lock()
	close(w.drained)
	w.mu.Unlock()

	done := make(chan struct{})
	go func() {
		w.open.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(streamGrace):
	}
}
