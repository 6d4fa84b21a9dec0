package client

import (
	"context"
	"iter"
	"log/slog"

	"github.com/agent-sandbox-go/abx/client/internal/eventrecord"
	"github.com/agent-sandbox-go/abx/client/provider"
)

// Event is one entry of a sandbox's record.
type Event = provider.Event

// Events yields what has happened to a sandbox so far, oldest first: its commands and cells and
// how they ended, changes to files, refused connections, limits hit, and why it ended. An error
// is the last thing yielded.
//
// On your own machine the record is kept outside the sandbox, and for a day after its end. On
// Docker and Kubernetes the sandbox's server keeps it, and it goes with the sandbox.
func (c *Client) Events(ctx context.Context, id string) iter.Seq2[Event, error] {
	return observeLoop(ctx, c, "Events", func(ctx context.Context) iter.Seq2[Event, error] { return c.events(ctx, id) }, slog.String("sandbox", id))
}

func (c *Client) events(ctx context.Context, id string) iter.Seq2[Event, error] {
	p, bare, err := c.locate(id)
	if err != nil {
		return failed[Event](err)
	}
	if recorder, ok := p.(provider.Recorder); ok {
		return recorder.Events(ctx, bare)
	}
	return eventrecord.FromServer(ctx, p, bare, false)
}

// FollowEvents is [Client.Events], and then yields each new event until the sandbox or ctx has ended.
func (c *Client) FollowEvents(ctx context.Context, id string) iter.Seq2[Event, error] {
	return observeLoop(ctx, c, "FollowEvents", func(ctx context.Context) iter.Seq2[Event, error] { return c.followEvents(ctx, id) }, slog.String("sandbox", id))
}

func (c *Client) followEvents(ctx context.Context, id string) iter.Seq2[Event, error] {
	p, bare, err := c.locate(id)
	if err != nil {
		return failed[Event](err)
	}
	if _, ok := p.(provider.Recorder); !ok {
		return eventrecord.FromServer(ctx, p, bare, true)
	}
	follower, err := able[provider.EventFollower](p, "follow a record of events")
	if err != nil {
		return failed[Event](err)
	}
	return follower.FollowEvents(ctx, bare)
}

// Events is [Client.Events] for this sandbox. It works after Kill and Close too.
func (s *Sandbox) Events(ctx context.Context) iter.Seq2[Event, error] {
	return s.client.Events(ctx, s.ID())
}

// FollowEvents is [Client.FollowEvents] for this sandbox.
func (s *Sandbox) FollowEvents(ctx context.Context) iter.Seq2[Event, error] {
	return s.client.FollowEvents(ctx, s.ID())
}
