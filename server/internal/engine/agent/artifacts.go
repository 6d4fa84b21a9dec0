package agent

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/sessions"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/turns"
	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
)

const (
	maxArtifacts     = 100
	maxArtifactTotal = 256 << 20
)

// bulkDirs are not searched: their many files would use up the limit before what the turn made is found.
var bulkDirs = []string{".git", "node_modules", "__pycache__", ".venv"}

// capture copies the files that changed since a time, whichever tool or command changed them.
// The change time cannot be set back, as the modification time can.
func (e *Engine) capture(j *turns.Job, since time.Time) (captured []api.Artifact) {
	dir, total := j.Request.Dir, 0
	keep := func(path string) bool {
		return !slices.Contains(bulkDirs, filepath.Base(path)) && e.config.Readable(path)
	}
	// If the walk stops early, the artifacts found so far are kept.
	_ = e.walk(context.Background(), dir, keep, func(entry files.Entry) error {
		if !entry.Changed.After(since) || entry.Size > int64(min(e.settings.maxArtifactBytes, maxArtifactTotal-total)) ||
			e.config.CheckPath(contract.EndpointAgentsArtifactsContent, entry.Path) != nil {
			return nil
		}
		data, err := readFile(entry.Path, e.settings.maxArtifactBytes)
		if err != nil {
			return nil
		}
		data = []byte(j.Credentials.Text(string(data)))
		made := api.Artifact{
			ID: store.NewID("artifact_"), Object: "agent.session.artifact", CreatedAt: shape.Now(), SessionID: j.Turn.SessionID, TurnID: j.Turn.ID,
			EnvironmentID: j.Environment, Path: j.Secrets.Text(shownPath(dir, entry.Path)), SizeBytes: int64(len(data)), Label: shape.StateLabel("snapshot_copy"),
		}
		if err := store.WriteBlob(e.db.BlobPath(made.SessionID, made.ID), data); err != nil {
			return err
		}
		captured = append(captured, made)
		total = total + len(data)
		if len(captured) == maxArtifacts {
			return fs.SkipAll
		}
		return nil
	})
	return captured
}

// Artifacts lists a session's artifacts.
func (c *Caller) Artifacts(id string, params *api.ArtifactListParams) (*api.List[api.Artifact], error) {
	return read(c, inSession(c, id, func(l *sessions.Log) (*api.List[api.Artifact], error) {
		return l.Artifacts(params)
	}))
}

// Artifact describes an artifact.
func (c *Caller) Artifact(id, artifactID string) (*api.Artifact, error) {
	return read(c, inSession(c, id, func(l *sessions.Log) (*api.Artifact, error) { return l.Artifact(artifactID) }))
}

// OpenArtifact opens an artifact's content.
func (c *Caller) OpenArtifact(id, artifactID string) (*api.Artifact, *os.File, error) {
	found, err := read(c, inSession(c, id, func(l *sessions.Log) (*api.Artifact, error) {
		found, err := l.Artifact(artifactID)
		// The policy may have changed since the copy was made.
		if err == nil && !c.guards.Allows(l.Session().Session.Environment.WorkspaceDirectory+strings.TrimPrefix(found.Path, shownWorkspace)) {
			err = contract.ErrPathDenied.Errorf("%s is denied", found.Path)
		}
		return found, err
	}))
	if err != nil {
		return nil, nil, err
	}
	content, err := os.Open(c.db.BlobPath(id, artifactID))
	return found, content, err
}

// DeleteArtifact removes the stored copy. The file in the workspace stays.
func (c *Caller) DeleteArtifact(id, artifactID string) (*api.Deleted, error) {
	return write(c, inSession(c, id, func(l *sessions.Log) (*api.Deleted, error) { return l.DeleteArtifact(artifactID) }))
}
