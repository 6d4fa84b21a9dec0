package store

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	maxUnfinishedBuilds = 20
	// keptBuilds is how many of a template's builds are kept besides those that have a tag.
	keptBuilds = 20
	// startWithin is how long a build may wait for its files and its steps.
	startWithin = time.Hour
)

// BuildStatus is where a build is in its life.
type BuildStatus string

// The statuses, by E2B's names.
const (
	BuildWaiting BuildStatus = "waiting"
	BuildRunning BuildStatus = "building"
	BuildReady   BuildStatus = "ready"
	BuildFailed  BuildStatus = "error"
)

// ErrNotHolder says that a build was deleted, or that another copy has taken it over.
var ErrNotHolder = errors.New("the build is no longer this copy's")

// Build is one version of a template.
type Build struct {
	ID, TemplateID, TeamID string
	Status                 BuildStatus
	Recipe                 Recipe
	Progress               Progress
	// Holder stands for one attempt at the build, and Attempts counts those that were cut short.
	Holder                string
	Attempts              int
	CreatedAt, FinishedAt time.Time
}

// Recipe is what a build was asked to do. It is stored as JSON, as are the three types below.
type Recipe struct {
	Tags      []string           `json:"tags"`
	Resources provider.Resources `json:"resources,omitzero"`
	// From names the base for people.
	From     string `json:"from,omitempty"`
	Steps    []Step `json:"steps,omitempty"`
	Force    bool   `json:"force,omitempty"`
	StartCmd string `json:"start_cmd,omitempty"`
	ReadyCmd string `json:"ready_cmd,omitempty"`
}

// Step is E2B's TemplateStep.
type Step struct {
	Type      string   `json:"type"`
	Args      []string `json:"args"`
	FilesHash string   `json:"filesHash,omitempty"`
	Force     bool     `json:"force,omitempty"`
}

// Progress is how far a build has come, so that another copy can go on from there.
type Progress struct {
	// Done counts the steps that are in Stage. The base is the first.
	Done  int   `json:"done"`
	Stage Stage `json:"stage"`
	// Resources are the limits that the build's sandboxes get.
	Resources  provider.Resources `json:"resources,omitzero"`
	FailedStep string             `json:"failed_step,omitempty"`
	Failure    string             `json:"failure,omitempty"`
}

// Stage is what a sandbox starts from. One of the first three fields is set.
type Stage struct {
	Template string `json:"template,omitempty"`
	Image    string `json:"image,omitempty"`
	Snapshot string `json:"snapshot,omitempty"`
	// Edition changes when the operator changes what Template stands for.
	Edition  string            `json:"edition,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
	User     string            `json:"user,omitempty"`
	Workdir  string            `json:"workdir,omitempty"`
	Accounts bool              `json:"accounts,omitempty"`
	Policy   []byte            `json:"policy,omitempty"`
}

const selectBuilds = `SELECT id, template_id, team_id, status, recipe, progress, holder, attempts, created_at, finished_at FROM builds `

func buildColumns(b *Build) []any {
	return []any{
		&b.ID, &b.TemplateID, &b.TeamID, &b.Status, jsonColumn{&b.Recipe}, jsonColumn{&b.Progress}, &b.Holder, &b.Attempts,
		timeColumn{&b.CreatedAt}, timeColumn{&b.FinishedAt},
	}
}

// AddBuild adds a build that waits for its steps, and its template if that is new.
func (s *Store) AddBuild(ctx context.Context, teamID, name string, recipe Recipe) (template *Template, buildID string, err error) {
	buildID = uuid.NewString()
	err = s.withTeamLocked(ctx, teamID, func(tx session) error {
		if count, err := tx.count(ctx, `SELECT count(*) FROM builds WHERE status IN ('waiting', 'building') AND team_id = $1`, teamID); err != nil {
			return err
		} else if count >= maxUnfinishedBuilds {
			return contract.ErrQuotaExceeded.Errorf("a team may have %d unfinished builds", maxUnfinishedBuilds).Suggest("Wait for one, or delete its template.")
		}
		if template, err = tx.ensureTemplate(ctx, teamID, name); err != nil {
			return err
		}
		if err := tx.checkRoomForTags(ctx, template.ID, recipe.Tags); err != nil {
			return err
		}
		if err := tx.exec(ctx, `DELETE FROM builds WHERE template_id = $1 AND finished_at > 0
			AND id NOT IN (SELECT build_id FROM tags WHERE template_id = $1)
			AND id NOT IN (SELECT id FROM builds WHERE template_id = $1 ORDER BY created_at DESC LIMIT $2)`, template.ID, keptBuilds-1); err != nil {
			return err
		}
		return tx.exec(ctx, `INSERT INTO builds (id, template_id, team_id, provider, status, recipe, progress, created_at) VALUES ($1, $2, $3, $4, 'waiting', $5, '{}', $6)`,
			buildID, template.ID, teamID, s.provider, asJSON(recipe), now())
	})
	return template, buildID, err
}

// Builds lists a template's builds, newest first.
func (s *Store) Builds(ctx context.Context, templateID string) ([]Build, error) {
	return all(ctx, s.session, buildColumns, selectBuilds+`WHERE template_id = $1 ORDER BY created_at DESC`, templateID)
}

// FindBuild returns a template's build by its id or by a tag, or nil.
func (s *Store) FindBuild(ctx context.Context, templateID, idOrTag string) (*Build, error) {
	return first(ctx, s.session, buildColumns, selectBuilds+
		`WHERE template_id = $1 AND id = coalesce((SELECT build_id FROM tags WHERE template_id = $1 AND name = $2), $2)`, templateID, idOrTag)
}

// StartBuild offers a waiting build to the copies, or fails it if its progress has a failure.
func (s *Store) StartBuild(ctx context.Context, build Build) error {
	status, finishedAt := BuildRunning, int64(0)
	if build.Progress.Failure != "" {
		status, finishedAt = BuildFailed, now()
	}
	started, err := s.changes(ctx, `UPDATE builds SET status = $1, finished_at = $2, recipe = $3, progress = $4, snapshot_id = $5 WHERE id = $6 AND status = 'waiting'`,
		string(status), finishedAt, asJSON(build.Recipe), asJSON(build.Progress), build.Progress.Stage.Snapshot, build.ID)
	if err == nil && !started {
		return contract.ErrConflict.Errorf("the build has been started already").Suggest("Ask for a new one.")
	}
	return err
}

// ClaimBuild takes a build that no live copy is working on, or returns nil.
func (s *Store) ClaimBuild(ctx context.Context) (*Build, error) {
	free, err := all(ctx, s.session, oneColumn[string], `SELECT id FROM builds WHERE status = 'building' AND provider = $1 AND held_until < $2 ORDER BY created_at`, s.provider, now())
	for _, id := range free {
		holder := uuid.NewString()
		if won, err := s.changes(ctx, `UPDATE builds SET attempts = attempts + CASE WHEN held_until > 0 THEN 1 ELSE 0 END, holder = $1, held_until = $2
			WHERE id = $3 AND status = 'building' AND held_until < $4`, holder, micros(time.Now().Add(HoldFor)), id, now()); err != nil {
			return nil, err
		} else if won {
			return first(ctx, s.session, buildColumns, selectBuilds+`WHERE id = $1 AND holder = $2`, id, holder)
		}
	}
	return nil, err
}

// asHolder updates a build, or returns [ErrNotHolder]. The assignments' parameters begin at $3.
func (s session) asHolder(ctx context.Context, build Build, assignments string, args ...any) error {
	held, err := s.changes(ctx, `UPDATE builds SET `+assignments+` WHERE id = $1 AND holder = $2`, append([]any{build.ID, build.Holder}, args...)...)
	if err == nil && !held {
		return ErrNotHolder
	}
	return err
}

// KeepBuild holds a build for another [HoldFor].
func (s *Store) KeepBuild(ctx context.Context, build Build) error {
	return s.asHolder(ctx, build, `held_until = $3`, micros(time.Now().Add(HoldFor)))
}

// HandOverBuild lets another copy take a build at once.
func (s *Store) HandOverBuild(ctx context.Context, build Build) error {
	return s.asHolder(ctx, build, `holder = '', held_until = 0`)
}

// SaveProgress stores how far a build has come.
func (s *Store) SaveProgress(ctx context.Context, build Build) error {
	return s.asHolder(ctx, build, `progress = $3, snapshot_id = $4`, asJSON(build.Progress), build.Progress.Stage.Snapshot)
}

// FinishBuild ends a build. Unless its progress has a failure, its tags move to it.
func (s *Store) FinishBuild(ctx context.Context, build Build) error {
	status, snapshot := BuildReady, build.Progress.Stage.Snapshot
	if build.Progress.Failure != "" {
		status, snapshot = BuildFailed, ""
	}
	return s.withTeamLocked(ctx, build.TeamID, func(tx session) error {
		err := tx.asHolder(ctx, build, `status = $3, progress = $4, snapshot_id = $5, finished_at = $6`, string(status), asJSON(build.Progress), snapshot, now())
		if err != nil || status == BuildFailed {
			return err
		}
		return tx.assignTags(ctx, build, build.Recipe.Tags)
	})
}

func (s *Store) failUnstartedBuilds(ctx context.Context) error {
	return s.exec(ctx, `UPDATE builds SET status = 'error', finished_at = $1, progress = $2 WHERE status = 'waiting' AND created_at < $3`,
		now(), asJSON(Progress{Failure: "the build was not started within an hour"}), micros(time.Now().Add(-startWithin)))
}

// LogLine is E2B's BuildLogEntry.
type LogLine struct {
	Time    time.Time `json:"timestamp"`
	Level   string    `json:"level"`
	Step    string    `json:"step,omitempty"`
	Message string    `json:"message"`
}

// AppendBuildLog adds lines to a build's log, and returns how many it has then.
func (s *Store) AppendBuildLog(ctx context.Context, build Build, lines []LogLine) (length int64, err error) {
	err = s.transaction(ctx, func(tx session) error {
		if err := tx.asHolder(ctx, build, `holder = holder`); err != nil {
			return err
		}
		if length, err = tx.count(ctx, `SELECT coalesce(max(position), 0) FROM build_logs WHERE build_id = $1`, build.ID); err != nil {
			return err
		}
		for _, line := range lines {
			length++
			if err := tx.exec(ctx, `INSERT INTO build_logs (build_id, position, logged_at, level, step, message) VALUES ($1, $2, $3, $4, $5, $6)`,
				build.ID, length, micros(line.Time), line.Level, line.Step, line.Message); err != nil {
				return err
			}
		}
		return nil
	})
	return length, err
}

// LogQuery selects lines of a log.
type LogQuery struct {
	// Levels are the levels to give.
	Levels []string
	// From is the time of the first line to give, unless it is zero.
	From          time.Time
	Backward      bool
	Offset, Limit int
}

// BuildLog returns a part of a build's log.
func (s *Store) BuildLog(ctx context.Context, buildID string, query LogQuery) ([]LogLine, error) {
	selection := `logged_at >= $3 ORDER BY position`
	if query.Backward {
		selection = `(logged_at <= $3 OR $3 = 0) ORDER BY position DESC`
	}
	return all(ctx, s.session, func(l *LogLine) []any { return []any{timeColumn{&l.Time}, &l.Level, &l.Step, &l.Message} },
		`SELECT logged_at, level, step, message FROM build_logs WHERE build_id = $1 AND $2 LIKE '%' || level || '%' AND `+selection+` LIMIT $4 OFFSET $5`,
		buildID, strings.Join(query.Levels, " "), micros(query.From), query.Limit, query.Offset)
}
