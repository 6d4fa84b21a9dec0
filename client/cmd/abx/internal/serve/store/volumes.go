package store

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/agent-sandbox-go/abx/contract"
)

// Volume is a team's name for one of the provider's volumes.
type Volume struct {
	ID, TeamID, Name string
	CreatedAt        time.Time
}

const selectVolumes = `SELECT id, team_id, name, created_at FROM volumes WHERE provider = $1 `

func volumeColumns(v *Volume) []any {
	return []any{&v.ID, &v.TeamID, &v.Name, timeColumn{&v.CreatedAt}}
}

// AddVolume takes a name for a team that has fewer volumes than the limit.
func (s *Store) AddVolume(ctx context.Context, teamID, name string, limit int) (Volume, error) {
	volume := Volume{ID: uuid.NewString(), TeamID: teamID, Name: name, CreatedAt: time.Now().UTC().Truncate(time.Microsecond)}
	err := s.withTeamLocked(ctx, teamID, func(tx session) error {
		added, err := tx.changes(ctx, `INSERT INTO volumes (id, provider, team_id, name, created_at) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`,
			volume.ID, s.provider, teamID, name, micros(volume.CreatedAt))
		if err != nil {
			return err
		} else if !added {
			return contract.ErrConflict.Errorf("the team has a volume %q already", name).Suggest("Use it, or choose another name.")
		}
		count, err := tx.count(ctx, `SELECT count(*) FROM volumes WHERE provider = $1 AND team_id = $2`, s.provider, teamID)
		if count > int64(limit) {
			return contract.ErrQuotaExceeded.Errorf("a team may have %d volumes", limit).Suggest("Delete one.")
		}
		return err
	})
	return volume, err
}

// Volume returns the volume with this id, whoever has it, or nil.
func (s *Store) Volume(ctx context.Context, id string) (*Volume, error) {
	return first(ctx, s.session, volumeColumns, selectVolumes+`AND id = $2`, s.provider, id)
}

// Volumes lists a team's volumes by name.
func (s *Store) Volumes(ctx context.Context, teamID string) ([]Volume, error) {
	return all(ctx, s.session, volumeColumns, selectVolumes+`AND team_id = $2 ORDER BY name`, s.provider, teamID)
}

// DeleteVolume frees a volume's name.
func (s *Store) DeleteVolume(ctx context.Context, id string) error {
	return s.exec(ctx, `DELETE FROM volumes WHERE id = $1`, id)
}
