package serve

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const maxSnapshots = 1000

// untagged drops the tag that E2B adds to a name without one.
func untagged(name string) string { return strings.TrimSuffix(name, ":default") }

func describeSnapshot(s provider.Snapshot) e2bapi.Snapshot {
	names := []string{}
	if name := s.Metadata[nameMetadata]; name != "" {
		names = append(names, name)
	}
	return e2bapi.Snapshot{SnapshotID: s.ID, Names: names, SandboxID: s.SandboxID, Metadata: e2bapi.Visible(s.Metadata), CreatedAt: s.CreatedAt}
}

// ownSnapshot is one of a team's, with the origin of its sandbox's [source].
type ownSnapshot struct {
	e2bapi.Snapshot
	origin string
}

// snapshotsOf returns the caller's snapshots, newest first.
func (s *Service) snapshotsOf(r *request) (provider.Snapshotter, []ownSnapshot, error) {
	snapshotter, err := able[provider.Snapshotter](s, "take snapshots")
	if err != nil {
		return nil, nil, err
	}
	snapshots := []ownSnapshot{}
	for snapshot, err := range snapshotter.Snapshots(r.Context()) {
		if err != nil {
			return nil, nil, err
		}
		if snapshot.Metadata[ownerMetadata] == r.team.ID {
			snapshots = append(snapshots, ownSnapshot{describeSnapshot(snapshot), snapshot.Metadata[originMetadata]})
		}
	}
	slices.SortFunc(snapshots, func(a, b ownSnapshot) int { return b.CreatedAt.Compare(a.CreatedAt) })
	return snapshotter, snapshots, nil
}

func goesBy(snapshot ownSnapshot, name string) bool {
	return snapshot.SnapshotID == untagged(name) || slices.Contains(snapshot.Names, untagged(name))
}

// findSnapshot returns the caller's newest snapshot of this id or name.
func (s *Service) findSnapshot(r *request, name string) (provider.Snapshotter, ownSnapshot, error) {
	snapshotter, snapshots, err := s.snapshotsOf(r)
	if i := slices.IndexFunc(snapshots, func(snapshot ownSnapshot) bool { return goesBy(snapshot, name) }); i >= 0 {
		return snapshotter, snapshots[i], nil
	}
	return nil, ownSnapshot{}, cmp.Or(err, error(contract.ErrResourceNotFound.Errorf("snapshot %q was not found", name)))
}

func (s *Service) snapshot(r *request, sandbox *provider.Handle) error {
	var body e2bapi.Snapshot
	snapshotter, existing, err := s.snapshotsOf(r)
	if err := cmp.Or(err, r.decode(&body)); err != nil {
		return err
	}
	if len(existing) >= maxSnapshots {
		return contract.ErrQuotaExceeded.Errorf("a team may have %d snapshots", maxSnapshots).Suggest("Delete one.")
	}
	metadata := e2bapi.Visible(body.Metadata)
	metadata[ownerMetadata], metadata[nameMetadata] = r.team.ID, untagged(body.Name)
	if origin := sandbox.Info.Metadata[originMetadata]; origin != "" {
		metadata[originMetadata] = origin
	}
	if err := s.Store.NoteSnapshotName(r.Context(), r.team.ID, untagged(body.Name)); err != nil {
		return err
	}
	made, err := snapshotter.Snapshot(r.Context(), sandbox.Info.ID, metadata)
	if err != nil {
		return err
	}
	s.logFailure("record a snapshot", s.Store.AddEvent(r.Context(), store.EventCheckpointed, rowOf(sandbox.Info)))
	return r.reply(http.StatusCreated, describeSnapshot(made))
}

func (s *Service) listSnapshots(r *request) error {
	_, snapshots, err := s.snapshotsOf(r)
	if err != nil {
		return err
	}
	sandboxID, name := r.URL.Query().Get("sandboxID"), r.URL.Query().Get("name")
	snapshots = slices.DeleteFunc(snapshots, func(snapshot ownSnapshot) bool {
		return sandboxID != "" && snapshot.SandboxID != sandboxID || name != "" && !goesBy(snapshot, name)
	})
	return replyPage(r, snapshots, func(s ownSnapshot) string { return position(s.CreatedAt, s.SnapshotID) })
}

func (s *Service) deleteSnapshot(r *request) error {
	snapshotter, snapshot, err := s.findSnapshot(r, r.PathValue("template"))
	if err == nil {
		err = snapshotter.DeleteSnapshot(r.Context(), snapshot.SnapshotID)
	}
	if err != nil {
		return err
	}
	return r.reply(http.StatusNoContent, nil)
}
