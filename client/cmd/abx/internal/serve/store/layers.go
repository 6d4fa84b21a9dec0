package store

import (
	"context"
	"crypto/rand"
	"time"
)

// maxLayersOfTeam bounds the cache. A layer that a build is made of is kept regardless.
const maxLayersOfTeam = 200

// CachedStage returns the newest result of a step that the team has built before, or nil.
func (s *Store) CachedStage(ctx context.Context, teamID, cacheKey string) (*Stage, error) {
	stage, err := first(ctx, s.session, func(stage *Stage) []any { return []any{jsonColumn{stage}} },
		`SELECT stage FROM layers WHERE team_id = $1 AND cache_key = $2 AND provider = $3 ORDER BY created_at DESC LIMIT 1`, teamID, digest(cacheKey), s.provider)
	if stage == nil {
		return nil, err
	}
	if kept, err := s.changes(ctx, `UPDATE layers SET used_at = $1 WHERE snapshot_id = $2`, now(), stage.Snapshot); !kept {
		return nil, err
	}
	return stage, nil
}

// AddLayer records the snapshot that a step has made.
func (s *Store) AddLayer(ctx context.Context, build Build, cacheKey string, stage Stage) error {
	return s.exec(ctx, `INSERT INTO layers (snapshot_id, provider, team_id, template_id, cache_key, stage, created_at, used_at) VALUES ($1, $2, $3, $4, $5, $6, $7, $7)`,
		stage.Snapshot, s.provider, build.TeamID, build.TemplateID, digest(cacheKey), asJSON(stage), now())
}

// DropUnusedLayers forgets the layers that no build is made of and that have left the cache.
// It returns their snapshots, and those of the layers that remain.
func (s *Store) DropUnusedLayers(ctx context.Context) (dropped, kept []string, err error) {
	dropped, err = all(ctx, s.session, oneColumn[string], `DELETE FROM layers WHERE provider = $1
		AND NOT EXISTS (SELECT 1 FROM builds WHERE builds.snapshot_id = layers.snapshot_id)
		AND (used_at < $2 OR (SELECT count(*) FROM layers newer WHERE newer.team_id = layers.team_id AND newer.used_at > layers.used_at) >= $3)
		RETURNING snapshot_id`, s.provider, micros(time.Now().Add(-Retention)), maxLayersOfTeam)
	if err == nil {
		kept, err = all(ctx, s.session, oneColumn[string], `SELECT snapshot_id FROM layers`)
	}
	return dropped, kept, err
}

// Secret returns a random text that all copies share, and that never changes.
func (s *Store) Secret(ctx context.Context, name string) (string, error) {
	if err := s.exec(ctx, `INSERT INTO secrets (name, value) VALUES ($1, $2) ON CONFLICT DO NOTHING`, name, rand.Text()); err != nil {
		return "", err
	}
	value, err := first(ctx, s.session, oneColumn[string], `SELECT value FROM secrets WHERE name = $1`, name)
	if err != nil {
		return "", err
	}
	return *value, nil
}
