package epp

import (
	"context"
	"encoding/json"
	"maps"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

// maxUnreadBytes bounds the output of one command that waits for its reader. The protocol has no
// way to slow one command, and to stop reading would hold up every other call.
const maxUnreadBytes = 64 << 20

// NoExitCode stands for an exit code that is missing or null, as Node's is after a signal.
const NoExitCode = -1

// ProcessID is a plugin's name for a command, in JSON: a string or a number.
type ProcessID string

// MarshalJSON gives the id back as it came.
func (id ProcessID) MarshalJSON() ([]byte, error) { return []byte(id), nil }

// UnmarshalJSON keeps the id as it came.
func (id *ProcessID) UnmarshalJSON(encoded []byte) error {
	*id = ProcessID(encoded)
	return nil
}

// Event is a command's or a terminal's output, or its end.
type Event struct {
	ID     ProcessID `json:"process_id"`
	Stream string    `json:"stream"`
	// Text cannot hold bytes that are not UTF-8. Bytes can, and takes its place if it is there.
	Text     string `json:"data"`
	Bytes    []byte `json:"data_b64"`
	ExitCode int    `json:"exit_code"`
	IsEnd    bool   `json:"-"`
	size     int
}

// Stream is the events of one command or terminal.
type Stream struct {
	ID ProcessID

	client    *Client
	process   *process
	requestID int64
	// These are guarded by the process's mutex.
	isClaimed, hasOverflowed bool
	events                   []Event
	unread                   int
	arrived                  chan struct{}
}

// Open makes a call whose answer names a process, and returns that one's events. Close must follow.
func (c *Client) Open(ctx context.Context, request Request) (*Stream, error) {
	p, err := c.acquire(ctx)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	p.opening++
	p.mu.Unlock()
	var started Event
	request.Result = &started
	requestID, err := p.call(ctx, request, c.config.CallTimeout)
	if err == nil && (started.ID == "" || started.ID == "null" || started.ID == `""`) {
		err = contract.ErrPluginProtocol.Errorf("the answer of the plugin %s to %s has no process_id", c.config.ID, request.Method)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	var s *Stream
	if err == nil {
		s = p.stream(started.ID)
		s.client, s.requestID, s.isClaimed = c, requestID, true
	} else {
		c.release()
	}
	if p.opening--; p.opening == 0 {
		maps.DeleteFunc(p.streams, func(_ ProcessID, s *Stream) bool { return !s.isClaimed })
	}
	return s, err
}

// stream needs the mutex.
func (p *process) stream(id ProcessID) *Stream {
	if p.streams[id] == nil {
		p.streams[id] = &Stream{ID: id, process: p, arrived: make(chan struct{}, 1)}
	}
	return p.streams[id]
}

// notify needs the mutex. It reports whether anyone has asked for the message.
func (p *process) notify(m message, size int) (isWanted bool, _ error) {
	event := Event{IsEnd: strings.HasSuffix(m.Method, ".exit"), size: size}
	if !event.IsEnd && !strings.HasSuffix(m.Method, ".output") {
		return false, nil
	}
	if m.Method == "exec.exit" {
		event.ExitCode = NoExitCode
	}
	// To skip it would lose output in silence, or leave a command waiting for its end.
	if err := json.Unmarshal(m.Params, &event); err != nil {
		return false, contract.ErrPluginProtocol.Errorf("the plugin %s has sent a malformed notification: %.300s", p.config.ID, p.clean(m.Method+": "+err.Error()))
	}
	if p.streams[event.ID] == nil && p.opening == 0 {
		return false, nil
	}
	s := p.stream(event.ID)
	if s.hasOverflowed = s.hasOverflowed || s.unread+size > maxUnreadBytes; !s.hasOverflowed {
		s.events, s.unread = append(s.events, event), s.unread+size
	}
	select {
	case s.arrived <- struct{}{}:
	default:
	}
	return s.isClaimed, nil
}

// Next waits for an event.
func (s *Stream) Next(ctx context.Context) (Event, error) {
	p := s.process
	for {
		failure := p.failure() // asked first, so that all which came before it is given out
		p.mu.Lock()
		events, hasOverflowed := s.events, s.hasOverflowed
		if len(events) > 0 {
			s.events, s.unread = events[1:], s.unread-events[0].size
		}
		p.mu.Unlock()
		switch {
		case len(events) > 0:
			return events[0], nil
		case hasOverflowed:
			return Event{}, contract.ErrPayloadTooLarge.Errorf("the rest of the output is lost: the plugin %s sent %d MiB more than was read", p.config.ID, maxUnreadBytes>>20).
				Suggest("Read faster, or have the command write to a file.")
		case failure != nil:
			return Event{}, failure
		}
		select {
		case <-s.arrived:
		case <-p.failed.Done():
		case <-ctx.Done():
			return Event{}, contract.AsError(ctx.Err())
		}
	}
}

// Cancel asks the plugin to end what the stream's call has started.
func (s *Stream) Cancel() { s.process.cancel(s.requestID) }

// Close lets go of the stream, and leaves its command running.
func (s *Stream) Close() {
	s.process.mu.Lock()
	delete(s.process.streams, s.ID)
	s.process.mu.Unlock()
	s.client.release()
}
