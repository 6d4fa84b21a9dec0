package agent

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
)

const (
	maxArtifacts     = 100
	maxArtifactTotal = 256 << 20
)

// bulkDirs would crowd out what a turn made.
var bulkDirs = []string{".git", "node_modules", "__pycache__", ".venv"}

type artifact struct{ Artifact api.Artifact }

func (a artifact) show() *api.Artifact { return &a.Artifact }

func (l *sessionLog) artifacts() table[artifact] {
	return tableOf[artifact](l.tx, "artifact", "of", l.id, "artifacts")
}

// watershed returns a time that is after the change time of every file so far, and before that of any later change.
// File systems stamp with a clock that lags by up to a tick, so this waits for that clock.
func watershed() time.Time {
	mark := time.Now()
	for range 100 {
		var coarse unix.Timespec
		if unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &coarse) != nil || time.Unix(coarse.Unix()).After(mark) {
			break
		}
		time.Sleep(time.Millisecond)
	}
	return mark
}

// capture copies the files that changed since a time, whichever tool or command changed them.
// The change time cannot be set back, as the modification time can.
func (e *Engine) capture(j *job, since time.Time) (captured []api.Artifact) {
	dir, total := j.request.Dir, 0
	keep := func(path string) bool {
		return !slices.Contains(bulkDirs, filepath.Base(path)) && e.config.Readable(path)
	}
	// What could be read counts, whatever stopped the walk.
	_ = e.walk(context.WithoutCancel(j.ctx), dir, keep, func(entry files.Entry) error {
		if !entry.Changed.After(since) || entry.Size > int64(min(e.settings.maxArtifactBytes, maxArtifactTotal-total)) ||
			e.config.CheckPath(contract.EndpointAgentsArtifactsContent, entry.Path) != nil {
			return nil
		}
		data, err := readFile(entry.Path, e.settings.maxArtifactBytes)
		if err != nil {
			return nil
		}
		data = []byte(j.credentials.text(string(data)))
		made := api.Artifact{
			ID: newID("artifact_"), Object: "agent.session.artifact", CreatedAt: now(), SessionID: j.turn.SessionID, TurnID: j.turn.ID,
			EnvironmentID: j.environment, Path: j.secrets.text(shownPath(dir, entry.Path)), SizeBytes: int64(len(data)), Label: stateLabel("snapshot_copy"),
		}
		if err := writeBlob(e.blobPath(made.SessionID, made.ID), data); err != nil {
			return err
		}
		if captured, total = append(captured, made), total+len(data); len(captured) == maxArtifacts {
			return fs.SkipAll
		}
		return nil
	})
	return captured
}

// Artifacts lists a session's artifacts.
func (c *Caller) Artifacts(id string, params *api.ArtifactListParams) (*api.List[api.Artifact], error) {
	return read(c, inSession(id, func(l *sessionLog) (*api.List[api.Artifact], error) {
		return list(l.artifacts(), &params.ListParams, func(a *api.Artifact) bool {
			return params.EnvironmentID == "" || a.EnvironmentID == params.EnvironmentID
		})
	}))
}

// Artifact describes an artifact.
func (c *Caller) Artifact(id, artifactID string) (*api.Artifact, error) {
	return read(c, inSession(id, func(l *sessionLog) (*api.Artifact, error) { return show(l.artifacts(), artifactID) }))
}

// OpenArtifact opens an artifact's content.
func (c *Caller) OpenArtifact(id, artifactID string) (*api.Artifact, *os.File, error) {
	found, err := read(c, inSession(id, func(l *sessionLog) (*api.Artifact, error) {
		found, err := show(l.artifacts(), artifactID)
		// The copy may be older than the policy.
		if err == nil && !c.guards.Allows(l.session().Session.Environment.WorkspaceDirectory+strings.TrimPrefix(found.Path, shownWorkspace)) {
			err = contract.ErrPathDenied.Errorf("%s is denied", found.Path)
		}
		return found, err
	}))
	if err != nil {
		return nil, nil, err
	}
	content, err := os.Open(c.blobPath(id, artifactID))
	return found, content, err
}

// DeleteArtifact removes the copy, and not the file.
func (c *Caller) DeleteArtifact(id, artifactID string) (*api.Deleted, error) {
	return write(c, inSession(id, func(l *sessionLog) (*api.Deleted, error) {
		gone, err := remove(l.artifacts(), artifactID, "agent.session.artifact")
		if err == nil {
			l.dropBlob(id, artifactID)
			gone.Label = stateLabel("delete_removes_snapshot_only", "snapshot_copy")
			gone.Label.DeletedScope = "snapshot"
		}
		return gone, err
	}))
}
