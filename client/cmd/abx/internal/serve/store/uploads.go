package store

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"time"

	"github.com/google/uuid"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	// MaxUploadBytes bounds one archive.
	MaxUploadBytes = 1 << 30

	maxUploadBytesOfTeam = 4 << 30
	// chunkBytes is also the least that an upload counts for, which bounds their number.
	chunkBytes = 1 << 20
	// uploadInUse is how long after its last use a build may still want an upload.
	uploadInUse = 2 * time.Hour
)

// FindUpload returns the id of the newest whole upload with this hash, or "". It counts as a use.
func (s *Store) FindUpload(ctx context.Context, teamID, hash string) (string, error) {
	id, err := first(ctx, s.session, oneColumn[string], `UPDATE uploads SET used_at = $3
		WHERE id = (SELECT id FROM uploads WHERE team_id = $1 AND hash = $2 AND complete ORDER BY created_at DESC LIMIT 1) RETURNING id`, teamID, hash, now())
	if id == nil {
		return "", err
	}
	return *id, err
}

// Upload stores an archive of at most size bytes. It is whole or absent.
func (s *Store) Upload(ctx context.Context, teamID, hash string, size int64, content io.Reader) error {
	id, size := uuid.NewString(), max(size, chunkBytes)
	err := s.withTeamLocked(ctx, teamID, func(tx session) error {
		if err := tx.makeRoomForUpload(ctx, teamID, size); err != nil {
			return err
		}
		return tx.exec(ctx, `INSERT INTO uploads (id, team_id, hash, size, created_at, used_at) VALUES ($1, $2, $3, $4, $5, $5)`, id, teamID, hash, size, now())
	})
	if err != nil {
		return err
	}
	if err := s.writeChunks(ctx, id, content); err != nil {
		_ = s.exec(ctx, `DELETE FROM uploads WHERE id = $1`, id) // or else Prune does
		return err
	}
	return nil
}

func (s session) makeRoomForUpload(ctx context.Context, teamID string, size int64) error {
	for {
		used, err := s.count(ctx, `SELECT CAST(coalesce(sum(size), 0) AS BIGINT) FROM uploads WHERE team_id = $1`, teamID)
		if err != nil || used+size <= maxUploadBytesOfTeam {
			return err
		}
		if evicted, err := s.changes(ctx, `DELETE FROM uploads WHERE id = (SELECT id FROM uploads WHERE team_id = $1 AND used_at < $2 ORDER BY used_at LIMIT 1)`,
			teamID, micros(time.Now().Add(-uploadInUse))); err != nil {
			return err
		} else if !evicted {
			return contract.ErrQuotaExceeded.Errorf("a team's builds may use %d GiB of files within two hours", maxUploadBytesOfTeam>>30).Suggest("Try again later, or copy less.")
		}
	}
}

func (s *Store) writeChunks(ctx context.Context, id string, content io.Reader) error {
	var chunk bytes.Buffer
	for position := int64(0); ; position++ {
		chunk.Reset()
		if _, err := chunk.ReadFrom(io.LimitReader(content, chunkBytes)); err != nil {
			return contract.ErrInvalidArgument.Errorf("the upload is not whole: %w", err)
		}
		if chunk.Len() == 0 {
			return s.exec(ctx, `UPDATE uploads SET complete = TRUE, size = $1 WHERE id = $2`, max(position, 1)*chunkBytes, id)
		}
		if err := s.exec(ctx, `INSERT INTO upload_chunks (upload_id, position, content) VALUES ($1, $2, $3)`, id, position, chunk.Bytes()); err != nil {
			return err
		}
	}
}

// OpenUpload reads an upload, a chunk at a time.
func (s *Store) OpenUpload(ctx context.Context, id string) io.Reader {
	return &uploadReader{next: func(position int) (*[]byte, error) {
		return first(ctx, s.session, oneColumn[[]byte], `SELECT content FROM upload_chunks WHERE upload_id = $1 AND position = $2`, id, position)
	}}
}

type uploadReader struct {
	next     func(position int) (*[]byte, error)
	position int
	unread   []byte
}

func (r *uploadReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		chunk, err := r.next(r.position)
		if chunk == nil {
			return 0, cmp.Or(err, io.EOF)
		}
		r.unread, r.position = *chunk, r.position+1
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
