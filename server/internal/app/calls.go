package app

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract/wire"
)

const maxCallName = 64

// calls are the calls in progress that their clients have named. A client that hears nothing
// asks about its call, to learn whether the server is busy or the connection is dead.
type calls struct{ byName sync.Map }

// call is how far a named call has got. A nil call records nothing.
type call struct {
	mu               sync.Mutex
	written, flushed int64
	// reading and writing say since when the handler has been waiting on the connection, or are zero.
	reading, writing time.Time
}

// enter answers the request's question, if it has one. If the request has a name, enter
// records it until leave is called.
func (cs *calls) enter(w http.ResponseWriter, r *http.Request) (c *call, leave func()) {
	if asked := r.Header.Get(wire.AskCallHeader); asked != "" {
		state := wire.CallUnknown
		if found, ok := cs.byName.Load(asked); ok {
			state = found.(*call).state()
		}
		w.Header().Set(wire.CallStateHeader, state)
		w.Header().Set("Cache-Control", "no-store")
	}
	name := r.Header.Get(wire.CallHeader)
	if name == "" || len(name) > maxCallName {
		return nil, func() {}
	}
	c = &call{}
	cs.byName.Store(name, c)
	return c, func() { cs.byName.CompareAndDelete(name, c) }
}

func (c *call) state() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var waited time.Duration
	for _, since := range []time.Time{c.reading, c.writing} {
		if !since.IsZero() {
			waited = max(waited, time.Since(since))
		}
	}
	return fmt.Sprint(c.flushed, waited.Milliseconds())
}

func (c *call) update(change func()) {
	if c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		change()
	}
}

// watchedBody is the body of a named call.
type watchedBody struct {
	io.ReadCloser
	call *call
}

func (b watchedBody) Read(p []byte) (int, error) {
	b.call.update(func() { b.call.reading = time.Now() })
	defer b.call.update(func() { b.call.reading = time.Time{} })
	return b.ReadCloser.Read(p)
}
