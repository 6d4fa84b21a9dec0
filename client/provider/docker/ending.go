package docker

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/moby/moby/api/types/events"
	moby "github.com/moby/moby/client"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
)

const (
	// eventsWindow is how far back the engine is asked for a sandbox's end.
	eventsWindow = 24 * time.Hour
	// eventsTimeout bounds the asking. An engine whose clock is behind ours keeps the reply open.
	eventsTimeout = 3 * time.Second
	// oomWindow is how close to the server's death the kernel must have killed for memory. It
	// also kills commands, and those the server outlives.
	oomWindow = 5 * time.Second
	// killedStatus is the exit status of a process that got SIGKILL.
	killedStatus = "137"
)

// EndReason says why a sandbox has ended, or returns "" if that is not known. Its container
// is gone by then, so this reads the engine's events, of which Docker keeps the last 256.
func (p *Provider) EndReason(ctx context.Context, id string) (string, error) {
	if !ids.Valid(id) {
		return "", nil
	}
	reason, err := p.reasonInEvents(ctx, id, time.Now())
	if reason != "" || err != nil {
		return reason, err
	}
	// The event may be about to come. And Podman sends none, however old, if the time to stop has passed.
	return p.reasonInEvents(ctx, id, time.Now().Add(time.Second))
}

func (p *Provider) reasonInEvents(ctx context.Context, id string, until time.Time) (string, error) {
	asking, cancel := context.WithTimeout(ctx, eventsTimeout)
	defer cancel()
	stream := p.engine.Events(asking, moby.EventsListOptions{
		Since: until.Add(-eventsWindow).Format(time.RFC3339Nano), Until: until.Format(time.RFC3339Nano),
		Filters: moby.Filters{}.Add("type", "container").Add("label", containers.IDLabel+"="+id),
	})
	var end ending
	for {
		select {
		case event := <-stream.Messages:
			end.note(event)
		case err := <-stream.Err:
			if errors.Is(err, io.EOF) || asking.Err() != nil && ctx.Err() == nil {
				return end.reason(), nil
			}
			return "", p.explain(ctx, "read the engine's events", err)
		}
	}
}

// ending is what the events say of a container's end.
type ending struct {
	diedAt, outOfMemoryAt time.Time
	deadline              time.Time
	status                string
	killed                bool
}

func (e *ending) note(event events.Message) {
	at, attributes := time.Unix(0, event.TimeNano), event.Actor.Attributes
	if isGateway(attributes["name"]) {
		return
	}
	switch event.Action {
	case events.ActionStart:
		*e = ending{} // a retry key gives an id to one container after another
	case events.ActionOOM:
		e.outOfMemoryAt = at
	case events.ActionKill:
		e.killed = true
	case events.ActionDie:
		e.diedAt = at
		e.deadline = deadlineIn(attributes["name"])
		e.status = attributes["exitCode"]
	}
}

func (e *ending) reason() string {
	hadDeadline := !e.deadline.IsZero()
	switch {
	case e.diedAt.IsZero():
		return ""
	case hadDeadline && e.status == "0" && e.diedAt.After(e.deadline.Add(-containers.DeadlineSkew)),
		hadDeadline && e.killed && e.diedAt.After(e.deadline): // a sweep removed it
		return "its lifetime ran out"
	case e.killed:
		return "it was killed"
	case e.status == killedStatus && e.diedAt.Sub(e.outOfMemoryAt).Abs() < oomWindow:
		return "it ran out of memory"
	case e.status == killedStatus:
		return "it was killed, by a user or for lack of memory" // Podman does not say which
	case e.status != "":
		return "its server exited with status " + e.status
	}
	return ""
}
