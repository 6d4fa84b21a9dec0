package store

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"

	"github.com/agent-sandbox-go/abx/client/provider"
)

// EventKind is the last word of the type of one of E2B's lifecycle events.
type EventKind string

// The kinds of event.
const (
	EventCreated      EventKind = "created"
	EventUpdated      EventKind = "updated"
	EventPaused       EventKind = "paused"
	EventResumed      EventKind = "resumed"
	EventCheckpointed EventKind = "checkpointed"
	EventKilled       EventKind = "killed"
)

// EventKinds lists them all.
var EventKinds = []EventKind{EventCreated, EventUpdated, EventPaused, EventResumed, EventCheckpointed, EventKilled}

// Event is a change in a sandbox's life.
type Event struct {
	ID, TeamID, SandboxID string
	Kind                  EventKind
	Time                  time.Time
	Detail                EventDetail
}

// EventDetail is the sandbox as it was at an event. It is stored as JSON.
type EventDetail struct {
	Metadata  map[string]string `json:"metadata"`
	StartedAt time.Time         `json:"started_at"`
	Deadline  time.Time         `json:"deadline"`
	EndReason string            `json:"end_reason,omitempty"`
}

const eventFields = `e.id, e.team_id, e.sandbox_id, e.kind, e.happened_at, e.detail`

func eventColumns(e *Event) []any {
	return []any{&e.ID, &e.TeamID, &e.SandboxID, &e.Kind, timeColumn{&e.Time}, jsonColumn{&e.Detail}}
}

// changeOf returns the event between a sandbox's row and what is seen of it now, or "". Events come
// from rows, and not from calls, so a change is told once whichever copy notices it, and however late.
func changeOf(known *Sandbox, seen Sandbox) EventKind {
	isNew := known == nil || known.State == StateEnded || known.State == provider.StateCreating
	switch {
	case seen.State == provider.StateCreating, seen.State == StateEnded && known != nil && isNew:
		return ""
	case seen.State == StateEnded:
		return EventKilled
	case isNew:
		return EventCreated
	case seen.State != known.State && seen.State == provider.StatePaused:
		return EventPaused
	case seen.State != known.State:
		return EventResumed
	case seen.Deadline.Sub(known.Deadline).Abs() >= time.Second:
		return EventUpdated
	}
	return ""
}

// AddEvent records an event that leaves the sandbox's row as it is.
func (s *Store) AddEvent(ctx context.Context, kind EventKind, sandbox Sandbox) error {
	return s.withTeamLocked(ctx, sandbox.TeamID, func(tx session) error { return tx.addEvent(ctx, kind, sandbox) })
}

func (s session) addEvent(ctx context.Context, kind EventKind, sandbox Sandbox) error {
	last, err := s.count(ctx, `SELECT coalesce(max(happened_at), 0) FROM events WHERE sandbox_id = $1`, sandbox.ID)
	if err != nil {
		return err
	}
	id, detail := uuid.NewString(), EventDetail{sandbox.Metadata, sandbox.StartedAt.UTC(), sandbox.Deadline.UTC(), sandbox.EndReason}
	if err := s.exec(ctx, `INSERT INTO events (id, team_id, sandbox_id, kind, happened_at, detail) VALUES ($1, $2, $3, $4, $5, $6)`,
		id, sandbox.TeamID, sandbox.ID, string(kind), max(now(), last+1), asJSON(detail)); err != nil {
		return err
	}
	return s.exec(ctx, `INSERT INTO deliveries (webhook_id, event_id, sandbox_id, happened_at)
		SELECT w.id, e.id, e.sandbox_id, e.happened_at FROM events e JOIN webhooks w ON w.team_id = e.team_id
		WHERE e.id = $1 AND w.enabled AND w.kinds LIKE '%' || e.kind || '%'`, id)
}

// EventQuery selects a team's events.
type EventQuery struct {
	TeamID string
	// SandboxID is empty for all sandboxes.
	SandboxID     string
	Kinds         []EventKind
	OldestFirst   bool
	Offset, Limit int64
}

// Events returns a page of events.
func (s *Store) Events(ctx context.Context, query EventQuery) ([]Event, error) {
	sandbox, order := `$2 = ''`, `DESC`
	if query.SandboxID != "" {
		sandbox = `sandbox_id = $2`
	}
	if query.OldestFirst {
		order = `ASC`
	}
	return all(ctx, s.session, eventColumns, `SELECT `+eventFields+` FROM events e WHERE team_id = $1 AND `+sandbox+` AND $3 LIKE '%' || kind || '%'
		ORDER BY happened_at `+order+`, id LIMIT $4 OFFSET $5`, query.TeamID, query.SandboxID, asJSON(query.Kinds), query.Limit, query.Offset)
}

func (s *Store) pruneEvents(ctx context.Context, before int64) error {
	const maxEventsOfTeam = 1_000_000
	crowded, err := all(ctx, s.session, oneColumn[string], `SELECT team_id FROM events GROUP BY team_id HAVING count(*) > $1`, maxEventsOfTeam)
	for _, teamID := range crowded {
		err = errors.Join(err, s.exec(ctx, `DELETE FROM events WHERE team_id = $1
			AND happened_at <= (SELECT happened_at FROM events WHERE team_id = $1 ORDER BY happened_at DESC LIMIT 1 OFFSET $2)`, teamID, maxEventsOfTeam))
	}
	return errors.Join(err, s.exec(ctx, `DELETE FROM events WHERE happened_at < $1`, before))
}
