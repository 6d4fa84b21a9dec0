package provider

import (
	"context"
	"iter"
	"time"
)

// Event is one entry of a sandbox's record. It never holds a command's output or a file's
// content, and secrets in it are masked.
type Event struct {
	Time time.Time `json:"time"`
	Kind EventKind `json:"kind"`
	// Message is for people, and its wording may change.
	Message string `json:"message"`
	// CommandID is the same in all the events of one command or cell, and empty in others.
	CommandID string `json:"command_id,omitempty"`
	// ExitCode is nil except in an [EventExit]. It is -1 after a signal or a failed start,
	// and 1 for a cell that had an error.
	ExitCode *int `json:"exit_code,omitempty"`
	// Duration is how long the command or cell of an [EventExit] ran.
	Duration time.Duration `json:"duration_ns,omitempty"`
	// Path is what an [EventFile] is about. For a move it is the destination.
	Path string `json:"path,omitempty"`
}

// EventKind says what an [Event] is about. Later releases add kinds.
type EventKind string

// The kinds of event.
const (
	EventCreated EventKind = "created"
	// EventCommand is the start of a command or a terminal. Its message is the command line.
	EventCommand EventKind = "command"
	// EventCell is the start of a cell of code. Its message has the language and the source.
	EventCell EventKind = "cell"
	// EventExit is the end of a command or a cell.
	EventExit EventKind = "exit"
	// EventFile is a path that a call has written, made, moved or removed. What commands do to
	// files is not recorded.
	EventFile EventKind = "file"
	// EventLimit is a limit that a command, a cell or a call has hit, such as time or memory.
	EventLimit EventKind = "limit"
	// EventDenied is a call that the sandbox's policy refused.
	EventDenied EventKind = "denied"
	// EventRefused is a connection or a lookup that the network rules refused. Its message
	// names the destination and the rule.
	EventRefused EventKind = "refused"
	// EventEnded is the last event. Its message says why the sandbox ended.
	EventEnded EventKind = "ended"
	// EventGap stands where events are missing, as when the record was full.
	EventGap EventKind = "gap"
)

// Recorder keeps a record of each sandbox's events.
type Recorder interface {
	// Events yields the events so far, oldest first. It also works for a while after the
	// sandbox has ended.
	Events(ctx context.Context, id string) iter.Seq2[Event, error]
}

// EventFollower is a [Recorder] that can wait for new events.
type EventFollower interface {
	// FollowEvents yields the events so far, and then each new one, up to [EventEnded].
	FollowEvents(ctx context.Context, id string) iter.Seq2[Event, error]
}
