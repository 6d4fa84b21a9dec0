package service

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
)

const (
	created  = "created"
	modified = "modified"
	deleted  = "deleted"

	maxPendingChanges = 10_000
)

// FilesWatch reports changes, merging those that one path has within the interval.
func (s *Service) FilesWatch(ctx context.Context, in *abxv1.FilesWatchRequest, send func(*abxv1.FilesWatchResponse) error) error {
	call := admission.From(ctx)
	root, err := directory(call, in.GetPath())
	if err != nil {
		return err
	}
	watcher, err := files.Watch(ctx, root, files.WatchOptions{Recursive: in.GetRecursive(), Keep: call.Allows})
	if err != nil {
		return err
	}
	defer watcher.Close()
	interval, duration := 0.5, 0.0
	if in.Interval != nil {
		interval = min(max(in.GetInterval(), 0.1), 5)
	}
	if in.Timeout != nil {
		duration = max(in.GetTimeout(), 0.1)
	}
	over := time.After(seconds(call.Clamp(limits.MaxDurationSeconds, duration, limits.DefaultFilesWatchTimeout)))

	pending := changes{}
	end := func(reason string) error {
		return cmp.Or(pending.flush(send), send(&abxv1.FilesWatchResponse{Event: &abxv1.FilesWatchResponse_End{End: &abxv1.WatchEnd{Reason: text(reason)}}}))
	}
	err = cmp.Or(send(&abxv1.FilesWatchResponse{Event: &abxv1.FilesWatchResponse_Ready{Ready: &abxv1.WatchReady{Path: text(root)}}}), pending.flush(send))
	var due <-chan time.Time
	for err == nil {
		select {
		case event, open := <-watcher.Events():
			if !open && ctx.Err() != nil {
				return nil // Hanging up is how most watches end.
			} else if !open {
				return end(contract.AsError(watcher.Err()).Message)
			}
			if pending.add(event); len(pending) >= maxPendingChanges {
				err = pending.flush(send)
			} else if due == nil {
				due = time.After(seconds(interval))
			}
		case <-due:
			due, err = nil, pending.flush(send)
		case <-over:
			return end("timeout")
		}
	}
	return err
}

// changes are the net changes since the last flush, by path.
type changes map[string]*abxv1.WatchChange

func (c changes) add(event files.Event) {
	before, now := c[event.Path].GetType(), modified
	switch gone := event.Op == files.Removed || event.Op == files.Renamed; {
	case gone && before == created:
		delete(c, event.Path)
		return
	case gone:
		now = deleted
	case before == created, before == "" && event.Op == files.Created:
		now = created
	}
	c[event.Path] = &abxv1.WatchChange{Type: now, Path: text(event.Path), IsDir: event.IsDir}
}

// flush sends the changes in order of path, deletions last.
func (c changes) flush(send func(*abxv1.FilesWatchResponse) error) error {
	paths := slices.Sorted(maps.Keys(c))
	for _, deletions := range []bool{false, true} {
		for _, path := range paths {
			if (c[path].GetType() == deleted) != deletions {
				continue
			}
			if err := send(&abxv1.FilesWatchResponse{Event: &abxv1.FilesWatchResponse_Change{Change: c[path]}}); err != nil {
				return err
			}
		}
	}
	clear(c)
	return send(&abxv1.FilesWatchResponse{})
}
