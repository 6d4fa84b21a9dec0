package provider

import (
	"context"
	"iter"
	"time"
)

// Event is one entry of a sandbox's record. It holds no secret.
type Event struct {
	Time time.Time `json:"time"`
	Kind EventKind `json:"kind"`
	// Message is for people, and its wording may change.
	Message string `json:"message"`
}

// EventKind says what an [Event] is about. Later releases add kinds.
type EventKind string

// The kinds of event.
const (
	EventCreated EventKind = "created"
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
