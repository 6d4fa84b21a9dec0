package store

import (
	"context"
	"errors"
	"time"
)

// Retention is how long the history of an ended sandbox is kept, and what builds have cached.
const Retention = 7 * 24 * time.Hour

// retentionInMemory is for a store that has no disk.
const retentionInMemory = 10 * time.Minute

// Prune deletes what is too old to keep.
func (s *Store) Prune(ctx context.Context) error {
	ago := func(age time.Duration) int64 { return micros(time.Now().Add(-age)) }
	retention := Retention
	if s.inMemory {
		retention = retentionInMemory
	}
	return errors.Join(
		s.exec(ctx, `DELETE FROM sandboxes WHERE ended_at > 0 AND ended_at < $1`, ago(retention)),
		s.exec(ctx, `DELETE FROM uploads WHERE used_at < $1 OR (NOT complete AND used_at < $2)`, ago(Retention), ago(uploadInUse)),
		s.exec(ctx, `DELETE FROM samples WHERE taken_at < $1 OR (taken_at < $2 AND NOT first_of_minute)
			OR sandbox_id NOT IN (SELECT id FROM sandboxes WHERE ended_at = 0)`, ago(24*time.Hour), ago(time.Hour)),
		s.pruneEvents(ctx, ago(retention)),
		s.failUnstartedBuilds(ctx),
	)
}
