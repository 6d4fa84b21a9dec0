// Package terminal treats every command that runs on a pseudo-terminal as a
// session that clients attach to, whichever face started it.
package terminal

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"maps"
	"sync"
	"syscall"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/engine/tool"
)

// closeGrace is how long a shell has to end by itself when its session is closed.
const closeGrace = 3 * time.Second

// Sessions is safe for concurrent use.
type Sessions struct {
	processes *process.Engine

	mu        sync.Mutex
	delivered map[string]int64 // by process id: the offset up to which some client was sent the output
}

// Session is a command on a terminal.
type Session struct{ *process.Process }

// ID returns the session's id, which is 12 hex digits whatever the command's own id is.
func (s Session) ID() string {
	sum := sha256.Sum256([]byte(s.Process.ID()))
	return hex.EncodeToString(sum[:6])
}

// New returns the sessions of an engine.
func New(processes *process.Engine) *Sessions {
	return &Sessions{processes: processes, delivered: map[string]int64{}}
}

// Start starts a command whose spec has a Terminal.
func (t *Sessions) Start(spec process.Spec) (Session, error) {
	p, err := t.processes.Start(spec)
	if errors.Is(err, contract.ErrProcessLimit) {
		err = contract.ErrTerminalLimit.Errorf("cannot start another terminal: %w", err)
	}
	return Session{p}, err
}

// All returns the live sessions and the retained dead ones, oldest first.
func (t *Sessions) All() (all []Session) {
	for _, p := range t.processes.List() {
		if p.Spec().Terminal != nil {
			all = append(all, Session{p})
		}
	}
	return all
}

// Find returns the session with this id.
func (t *Sessions) Find(id string) (Session, error) {
	for _, session := range t.All() {
		if session.ID() == id {
			return session, nil
		}
	}
	return Session{}, contract.ErrTerminalNotFound.Errorf("Unknown session: %s", id) // Clients know this wording.
}

// Close ends the session and all that it started.
func (s Session) Close() {
	// An interactive shell ignores SIGTERM, and ends its jobs on SIGHUP. Either fails only if it has gone.
	_ = s.SignalGroup(syscall.SIGTERM)
	_ = s.SignalGroup(syscall.SIGHUP)
	select {
	case <-s.Done():
	case <-time.After(closeGrace):
	}
	s.Kill(process.Killed)
	<-s.Done()
	s.Forget()
}

// Output is a piece of a session's output that ends with a whole character.
type Output struct {
	Data []byte
	// Next is the offset after it, and Dropped counts the bytes missed before it.
	Next, Dropped int64
}

// Attachment reads a session's output. It misses none: while it lags, the session waits.
type Attachment struct {
	sessions *Sessions
	session  Session
	reader   *process.Reader
}

// Attach reads from offset, or if that is nil from what no client has been sent yet.
func (t *Sessions) Attach(session Session, offset *int64) *Attachment {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.delivered, func(id string, _ int64) bool {
		_, err := t.processes.ByID(id)
		return err != nil
	})
	if offset == nil {
		offset = new(t.delivered[session.Process.ID()])
	}
	return &Attachment{t, session, session.Hold(*offset)}
}

// Offset returns where the attachment starts.
func (a *Attachment) Offset() int64 { return a.reader.Offset() }

// Close detaches.
func (a *Attachment) Close() { a.reader.Close() }

// Copy gives the output to send until the session has exited. The data is valid during the call.
func (a *Attachment) Copy(ctx context.Context, send func(Output) error) error {
	var pending []byte
	for {
		chunk, err := a.reader.Next(ctx)
		ended := errors.Is(err, io.EOF)
		if err != nil && !ended {
			return err
		}
		pending = append(pending, chunk.Data...)
		whole, rest := pending, []byte(nil)
		if !ended {
			whole, rest = tool.WholeCharacters(pending)
		}
		if len(whole) > 0 || chunk.Dropped > 0 {
			output := Output{Data: whole, Next: a.reader.Offset() - int64(len(rest)), Dropped: chunk.Dropped}
			if err := send(output); err != nil {
				return err
			}
			a.sessions.markDelivered(a.session, output.Next)
		}
		if ended {
			return nil
		}
		pending = append(pending[:0], rest...)
	}
}

func (t *Sessions) markDelivered(session Session, offset int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	id := session.Process.ID()
	t.delivered[id] = max(t.delivered[id], offset)
}
