package serve

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/builder"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// This file keeps the store's rows true to the provider, which also ends sandboxes by itself,
// and has those of an earlier release and of a copy that died in mid-create.

const censusInterval = 5 * time.Second

// The reasons for a sandbox's end, by E2B's names.
const endedByRequest, endedByTimeout, endedOtherwise = "request", "timeout", "unknown"

// census is the state of the comparisons of the provider's listing with the store.
type census struct {
	// began is when the last one that succeeded began.
	began atomic.Pointer[time.Time]
	mu    sync.Mutex
}

func rowOf(info provider.Info) store.Sandbox {
	return store.Sandbox{
		ID: info.ID, TeamID: info.Metadata[ownerMetadata], State: info.State, Metadata: info.Metadata,
		StartedAt: info.CreatedAt, Deadline: info.Deadline,
	}
}

// record stores a change that the provider has made already, so its failure is not the caller's.
func (s *Service) record(ctx context.Context, info provider.Info) {
	s.logFailure("record a change", s.Store.Record(ctx, rowOf(info)))
}

func (s *Service) takeCensus(ctx context.Context) error {
	return s.ensureCensus(ctx, time.Now().Add(-censusInterval))
}

// ensureCensus takes a census, unless one has begun since the given time. Callers share it.
func (s *Service) ensureCensus(ctx context.Context, since time.Time) error {
	isFresh := func() bool {
		began := s.census.began.Load()
		return began != nil && began.After(since)
	}
	if isFresh() {
		return nil
	}
	s.census.mu.Lock()
	defer s.census.mu.Unlock()
	if isFresh() {
		return nil
	}
	began := time.Now()
	if s.census.began.Load() == nil {
		if err := s.noteSnapshotNames(ctx); err != nil {
			return err
		}
	}
	// Read before the listing, so that what they stood for is in it.
	abandoned, err := s.Store.Abandoned(ctx)
	if err != nil {
		return err
	}
	if err := s.compareListing(ctx, began, abandoned); err != nil {
		return err
	}
	for _, id := range abandoned {
		if err := s.Store.Release(ctx, id); err != nil {
			return err
		}
	}
	s.census.began.Store(&began)
	return nil
}

func (s *Service) noteSnapshotNames(ctx context.Context) error {
	snapshotter, ok := builder.Snapshotter(s.Provider)
	if !ok {
		return nil
	}
	for snapshot, err := range snapshotter.Snapshots(ctx) {
		if owner := snapshot.Metadata[ownerMetadata]; err == nil && owner != "" {
			err = s.Store.NoteSnapshotName(ctx, owner, snapshot.Metadata[nameMetadata])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) compareListing(ctx context.Context, began time.Time, abandoned []string) error {
	rows, err := s.Store.LiveSandboxes(ctx)
	if err != nil {
		return err
	}
	unlisted := map[string]store.Sandbox{}
	for _, row := range rows {
		unlisted[row.ID] = row
	}
	for info, err := range s.Provider.List(ctx) {
		if err != nil {
			return err
		}
		if info.State == provider.StateCreating && slices.Contains(abandoned, info.Metadata[roomMetadata]) {
			s.killUnfinished(ctx, info.ID)
		} else if row, known := unlisted[info.ID]; known {
			delete(unlisted, info.ID)
			if err = s.correct(ctx, row, info); err == nil && s.runsWithoutEnd(info) {
				s.logFailure("limit a lifetime", s.limitLifetime(ctx, info.ID))
			}
		} else if info.Metadata[ownerMetadata] != "" {
			err = s.Store.Adopt(ctx, rowOf(info), began)
		}
		if err != nil {
			return err
		}
	}
	return s.recheck(ctx, slices.Collect(maps.Values(unlisted))...)
}

// killUnfinished ends a sandbox whose copy died before it was ready. Nobody has its id, and it
// would keep a place in the quota until the provider gave up on it.
func (s *Service) killUnfinished(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(ctx, censusInterval) // the end goes on without us, and creates may be waiting
	defer cancel()
	if err := s.Provider.Kill(ctx, id); ctx.Err() == nil && !errors.Is(err, contract.ErrSandboxNotFound) {
		s.logFailure("end an unfinished sandbox", err)
	}
}

// correct brings a row in line with what the provider has said since it was read.
func (s *Service) correct(ctx context.Context, row store.Sandbox, info provider.Info) error {
	if row.State == info.State && row.Deadline.Sub(info.Deadline).Abs() < time.Second {
		return nil
	}
	row.State, row.Deadline = info.State, info.Deadline
	if row.State == store.StateEnded && time.Now().After(row.Deadline) {
		row.EndReason = endedByTimeout
	} else if row.State == store.StateEnded {
		row.EndReason = endedOtherwise
	}
	return s.Store.Correct(ctx, row)
}

// recheck asks the provider about each sandbox by itself, since a listing may lag.
func (s *Service) recheck(ctx context.Context, rows ...store.Sandbox) error {
	for _, row := range rows {
		info := provider.Info{State: store.StateEnded, Deadline: row.Deadline}
		if handle, err := s.Provider.Connect(ctx, row.ID); err == nil {
			info = handle.Info
			release(handle)
		} else if !errors.Is(err, contract.ErrSandboxNotFound) {
			return err
		}
		if err := s.correct(ctx, row, info); err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) recheckByID(ctx context.Context, id string) error {
	row, err := s.Store.Sandbox(ctx, id)
	if row == nil {
		return err
	}
	return s.recheck(ctx, *row)
}

func (s *Service) checkOverdue(ctx context.Context) error {
	rows, err := s.Store.OverdueSandboxes(ctx)
	if err != nil {
		return err
	}
	return s.recheck(ctx, rows...)
}
