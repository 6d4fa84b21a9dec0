package client

import (
	"context"
	"iter"

	"github.com/agent-sandbox-go/abx/client/provider"
)

// Event is one entry of a sandbox's record.
type Event = provider.Event

// Events yields what has happened to a sandbox so far, oldest first: its creation, the
// connections that its rules refused, and why it ended. The local provider keeps the record
// for a day after the end. An error is the last thing yielded.
func (c *Client) Events(ctx context.Context, id string) iter.Seq2[Event, error] {
	p, bare, err := c.locate(id)
	if err != nil {
		return failed[Event](err)
	}
	recorder, err := able[provider.Recorder](p, "keep a record of events")
	if err != nil {
		return failed[Event](err)
	}
	return recorder.Events(ctx, bare)
}

// Events is [Client.Events] for this sandbox. It works after Kill and Close too.
func (s *Sandbox) Events(ctx context.Context) iter.Seq2[Event, error] {
	return s.client.Events(ctx, s.ID())
}
