package store

import (
	"context"
	"time"

	"github.com/agent-sandbox-go/abx/client/provider"
)

// StateEnded is the state of a sandbox that the provider no longer has.
const StateEnded provider.State = "ended"

// Sandbox is what was last seen of a sandbox.
type Sandbox struct {
	ID, TeamID string
	State      provider.State
	// Metadata has the service's own entries too.
	Metadata                     map[string]string
	StartedAt, Deadline, EndedAt time.Time
	// EndReason goes into the event of its end, and not into the row.
	EndReason string
	// Revision rises with each change of the row.
	Revision int64
}

const selectSandboxes = `SELECT id, team_id, state, metadata, started_at, deadline, ended_at, revision FROM sandboxes `

func sandboxColumns(s *Sandbox) []any {
	return []any{&s.ID, &s.TeamID, &s.State, jsonColumn{&s.Metadata}, timeColumn{&s.StartedAt}, timeColumn{&s.Deadline}, timeColumn{&s.EndedAt}, &s.Revision}
}

// Sandbox returns a sandbox that is live or has ended lately, or nil.
func (s *Store) Sandbox(ctx context.Context, id string) (*Sandbox, error) { return s.sandbox(ctx, id) }

func (s session) sandbox(ctx context.Context, id string) (*Sandbox, error) {
	return first(ctx, s, sandboxColumns, selectSandboxes+`WHERE id = $1`, id)
}

// LiveSandboxes lists those that are not known to have ended.
func (s *Store) LiveSandboxes(ctx context.Context) ([]Sandbox, error) {
	return all(ctx, s.session, sandboxColumns, selectSandboxes+`WHERE ended_at = 0 AND provider = $1`, s.provider)
}

// OverdueSandboxes lists the live sandboxes whose deadline has passed.
func (s *Store) OverdueSandboxes(ctx context.Context) ([]Sandbox, error) {
	return all(ctx, s.session, sandboxColumns, selectSandboxes+`WHERE ended_at = 0 AND provider = $1 AND deadline < $2`, s.provider, now())
}

// Settle turns a reservation into the sandboxes that were made under it.
func (s *Store) Settle(ctx context.Context, claim Claim, reservationID string, made []Sandbox) error {
	return s.withTeamLocked(ctx, claim.TeamID, func(tx session) error {
		for _, sandbox := range made {
			// A listing may have shown it first, and a retry key gives the id of an ended one again.
			known, err := tx.sandbox(ctx, sandbox.ID)
			if err != nil {
				return err
			}
			if err := tx.putSandbox(ctx, known, sandbox); err != nil {
				return err
			}
			if claim.RetryKey == "" {
				continue
			}
			if err := tx.exec(ctx, `UPDATE sandboxes SET retry_key = $1 WHERE id = $2`, retryDigest(claim.RetryKey), sandbox.ID); err != nil {
				return err
			}
		}
		return tx.exec(ctx, `DELETE FROM reservations WHERE id = $1`, reservationID)
	})
}

// Record stores a change that the caller has just made to a sandbox, unless that has ended since.
func (s *Store) Record(ctx context.Context, seen Sandbox) error {
	return s.putIf(ctx, seen, func(known *Sandbox) bool { return known == nil || known.State != StateEnded })
}

// Correct stores what the provider has said of a sandbox, unless the row has changed since it
// was read. seen has that row's revision.
func (s *Store) Correct(ctx context.Context, seen Sandbox) error {
	return s.putIf(ctx, seen, func(known *Sandbox) bool { return known != nil && known.Revision == seen.Revision })
}

// Adopt stores a sandbox that had no live row when the provider was asked.
func (s *Store) Adopt(ctx context.Context, seen Sandbox, asked time.Time) error {
	// One that has ended about then may have been listed just before. The copies' clocks differ a little.
	const clockSlack = 2 * time.Second
	return s.putIf(ctx, seen, func(known *Sandbox) bool {
		return known == nil || known.State == StateEnded && known.EndedAt.Before(asked.Add(-clockSlack))
	})
}

func (s *Store) putIf(ctx context.Context, seen Sandbox, isCurrent func(known *Sandbox) bool) error {
	return s.withTeamLocked(ctx, seen.TeamID, func(tx session) error {
		known, err := tx.sandbox(ctx, seen.ID)
		if err != nil || !isCurrent(known) {
			return err
		}
		return tx.putSandbox(ctx, known, seen)
	})
}

func (s session) putSandbox(ctx context.Context, known *Sandbox, seen Sandbox) error {
	if seen.State == StateEnded {
		seen.EndedAt = time.Now()
	}
	if kind := changeOf(known, seen); kind != "" {
		if err := s.addEvent(ctx, kind, seen); err != nil {
			return err
		}
	}
	return s.exec(ctx, `INSERT INTO sandboxes (id, team_id, state, metadata, started_at, deadline, ended_at, provider, retry_key) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, '')
		ON CONFLICT (id) DO UPDATE SET state = $3, metadata = $4, started_at = $5, deadline = $6, ended_at = $7, provider = $8, revision = sandboxes.revision + 1`,
		seen.ID, seen.TeamID, string(seen.State), asJSON(seen.Metadata), micros(seen.StartedAt), micros(seen.Deadline), micros(seen.EndedAt), s.provider)
}

// NoteSnapshotName records that a snapshot of the team's goes, or is about to go, by this name.
func (s *Store) NoteSnapshotName(ctx context.Context, teamID, name string) error {
	return s.exec(ctx, `INSERT INTO snapshot_names (team_id, digest) VALUES ($1, $2) ON CONFLICT DO NOTHING`, teamID, digest(name))
}

// MayNameSnapshot is false only if no snapshot of the team's has had this name.
func (s *Store) MayNameSnapshot(ctx context.Context, teamID, name string) (bool, error) {
	count, err := s.count(ctx, `SELECT count(*) FROM snapshot_names WHERE team_id = $1 AND digest = $2`, teamID, digest(name))
	return count > 0, err
}
