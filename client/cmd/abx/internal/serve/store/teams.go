package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"

	"github.com/google/uuid"

	"github.com/agent-sandbox-go/abx/contract"
)

// Team owns sandboxes, keys and quotas.
type Team struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// The quotas are 0 where the service's defaults hold.
	MaxSandboxes     int `json:"max_sandboxes"`
	CreatesPerMinute int `json:"creates_per_minute"`
}

const selectTeams = `SELECT id, name, max_sandboxes, creates_per_minute FROM teams `

func teamColumns(t *Team) []any { return []any{&t.ID, &t.Name, &t.MaxSandboxes, &t.CreatesPerMinute} }

// configuredPrefix begins the name of a configured key's team.
const configuredPrefix = "key-"

var teamName = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,39}$`)

// ConfiguredTeam returns the team of a key from the environment or the keys file. Its id is what
// the first release wrote into a sandbox as the owner, so the key keeps its sandboxes.
func ConfiguredTeam(key string) Team {
	digest := sha256.Sum256([]byte(key))
	owner := sha256.Sum256(digest[:])
	id := hex.EncodeToString(owner[:12])
	return Team{ID: id, Name: configuredPrefix + id}
}

// IsConfigured reports whether a team's id came from [ConfiguredTeam]. Other ids are UUIDs.
func IsConfigured(teamID string) bool { return !strings.Contains(teamID, "-") }

// AddTeam stores a team, unless one has its name already.
func (s *Store) AddTeam(ctx context.Context, team Team) error {
	return s.exec(ctx, `INSERT INTO teams (id, name, created_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, team.ID, team.Name, now())
}

// EnsureTeam returns the team of this name, which it makes if there is none.
func (s *Store) EnsureTeam(ctx context.Context, name string) (Team, error) {
	name = strings.ToLower(strings.TrimSpace(name))
	if !teamName.MatchString(name) {
		return Team{}, contract.ErrInvalidArgument.Errorf("%q cannot be a team's name", name).Suggest("Use up to 40 letters, digits, hyphens and underscores.")
	}
	if !strings.HasPrefix(name, configuredPrefix) {
		if err := s.AddTeam(ctx, Team{ID: uuid.NewString(), Name: name}); err != nil {
			return Team{}, err
		}
	}
	return s.Team(ctx, name)
}

// Team finds a team by its name.
func (s *Store) Team(ctx context.Context, name string) (Team, error) {
	team, err := first(ctx, s.session, teamColumns, selectTeams+`WHERE name = $1`, strings.ToLower(strings.TrimSpace(name)))
	if err != nil {
		return Team{}, err
	} else if team == nil {
		return Team{}, contract.ErrResourceNotFound.Errorf("there is no team %q", name).Suggest("See `abx serve teams list`.")
	}
	return *team, nil
}

// Teams lists the teams by name.
func (s *Store) Teams(ctx context.Context) ([]Team, error) {
	return all(ctx, s.session, teamColumns, selectTeams+`ORDER BY name`)
}

// SetQuotas stores a team's quotas.
func (s *Store) SetQuotas(ctx context.Context, team Team) error {
	return s.exec(ctx, `UPDATE teams SET max_sandboxes = $1, creates_per_minute = $2 WHERE id = $3`, team.MaxSandboxes, team.CreatesPerMinute, team.ID)
}
