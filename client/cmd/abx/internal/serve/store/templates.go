package store

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	// DefaultTag is the tag of a name that has none.
	DefaultTag = "default"

	maxTemplatesOfTeam = 100
	maxTagsOfTemplate  = 100
)

// Template is a name for a team's builds.
type Template struct {
	ID, TeamID, TeamName, Name      string
	Public                          bool
	CreatedAt, UpdatedAt, SpawnedAt time.Time
	SpawnCount                      int64
}

// Tag names one build of a template.
type Tag struct {
	Name      string    `json:"tag"`
	BuildID   string    `json:"buildID"`
	CreatedAt time.Time `json:"createdAt"`
}

const selectTemplates = `SELECT p.id, p.team_id, t.name, p.name, p.public, p.created_at, p.updated_at, p.spawned_at, p.spawn_count
	FROM templates p JOIN teams t ON t.id = p.team_id `

func templateColumns(t *Template) []any {
	return []any{&t.ID, &t.TeamID, &t.TeamName, &t.Name, &t.Public, timeColumn{&t.CreatedAt}, timeColumn{&t.UpdatedAt}, timeColumn{&t.SpawnedAt}, &t.SpawnCount}
}

// Templates lists a team's templates.
func (s *Store) Templates(ctx context.Context, teamID string) ([]Template, error) {
	return all(ctx, s.session, templateColumns, selectTemplates+`WHERE p.team_id = $1`, teamID)
}

// FindTemplate returns the template that a team means by an id, a name or "TEAM/NAME", or nil.
// It is another team's only if that has made it public.
func (s *Store) FindTemplate(ctx context.Context, teamID, reference string) (*Template, error) {
	if team, name, qualified := strings.Cut(reference, "/"); qualified {
		return first(ctx, s.session, templateColumns, selectTemplates+`WHERE t.name = $1 AND p.name = $2 AND (p.public OR p.team_id = $3)`, team, name, teamID)
	}
	return first(ctx, s.session, templateColumns, selectTemplates+
		`WHERE (p.team_id = $1 AND p.name = $2) OR (p.id = $2 AND (p.public OR p.team_id = $1)) ORDER BY p.name = $2 DESC`, teamID, reference)
}

func (s session) ensureTemplate(ctx context.Context, teamID, name string) (*Template, error) {
	const byName = selectTemplates + `WHERE p.team_id = $1 AND p.name = $2`
	if template, err := first(ctx, s, templateColumns, byName, teamID, name); template != nil || err != nil {
		return template, err
	}
	if count, err := s.count(ctx, `SELECT count(*) FROM templates WHERE team_id = $1`, teamID); err != nil {
		return nil, err
	} else if count >= maxTemplatesOfTeam {
		return nil, contract.ErrQuotaExceeded.Errorf("a team may have %d templates", maxTemplatesOfTeam).Suggest("Delete one.")
	}
	const idLength = 20 // as E2B's
	id := strings.ToLower(rand.Text()[:idLength])
	if err := s.exec(ctx, `INSERT INTO templates (id, team_id, name, created_at, updated_at) VALUES ($1, $2, $3, $4, $4)`, id, teamID, name, now()); err != nil {
		return nil, err
	}
	return first(ctx, s, templateColumns, byName, teamID, name)
}

// SetPublic lets other teams use a template, or stops them.
func (s *Store) SetPublic(ctx context.Context, templateID string, public bool) error {
	return s.exec(ctx, `UPDATE templates SET public = $1, updated_at = $2 WHERE id = $3`, public, now(), templateID)
}

// NoteSpawn counts a sandbox that was made from a template.
func (s *Store) NoteSpawn(ctx context.Context, templateID string) error {
	return s.exec(ctx, `UPDATE templates SET spawn_count = spawn_count + 1, spawned_at = $1 WHERE id = $2`, now(), templateID)
}

// DeleteTemplate deletes a template with its builds, and marks their layers as unused.
func (s *Store) DeleteTemplate(ctx context.Context, template Template) error {
	return s.withTeamLocked(ctx, template.TeamID, func(tx session) error {
		if err := tx.exec(ctx, `UPDATE layers SET used_at = 0 WHERE template_id = $1`, template.ID); err != nil {
			return err
		}
		return tx.exec(ctx, `DELETE FROM templates WHERE id = $1`, template.ID)
	})
}

// Tags lists a template's tags by name.
func (s *Store) Tags(ctx context.Context, templateID string) ([]Tag, error) {
	return all(ctx, s.session, func(t *Tag) []any { return []any{&t.Name, &t.BuildID, timeColumn{&t.CreatedAt}} },
		`SELECT name, build_id, created_at FROM tags WHERE template_id = $1 ORDER BY name`, templateID)
}

// AssignTags points tags at a build, away from wherever they pointed.
func (s *Store) AssignTags(ctx context.Context, build Build, tags []string) error {
	return s.withTeamLocked(ctx, build.TeamID, func(tx session) error {
		if err := tx.checkRoomForTags(ctx, build.TemplateID, tags); err != nil {
			return err
		}
		return tx.assignTags(ctx, build, tags)
	})
}

func (s session) checkRoomForTags(ctx context.Context, templateID string, tags []string) error {
	names, err := all(ctx, s, oneColumn[string], `SELECT name FROM tags WHERE template_id = $1`, templateID)
	names = append(names, tags...)
	if slices.Sort(names); len(slices.Compact(names)) > maxTagsOfTemplate {
		return contract.ErrQuotaExceeded.Errorf("a template may have %d tags", maxTagsOfTemplate).Suggest("Remove one.")
	}
	return err
}

func (s session) assignTags(ctx context.Context, build Build, tags []string) error {
	for _, tag := range tags {
		if err := s.exec(ctx, `INSERT INTO tags (template_id, name, build_id, created_at) VALUES ($1, $2, $3, $4)
			ON CONFLICT (template_id, name) DO UPDATE SET build_id = $3, created_at = $4`, build.TemplateID, tag, build.ID, now()); err != nil {
			return err
		}
	}
	return s.exec(ctx, `UPDATE templates SET updated_at = $1 WHERE id = $2`, now(), build.TemplateID)
}

// RemoveTags removes those of the tags that a template has.
func (s *Store) RemoveTags(ctx context.Context, template Template, tags []string) error {
	return s.withTeamLocked(ctx, template.TeamID, func(tx session) error {
		for _, tag := range tags {
			if err := tx.exec(ctx, `DELETE FROM tags WHERE template_id = $1 AND name = $2`, template.ID, tag); err != nil {
				return err
			}
		}
		return nil
	})
}
