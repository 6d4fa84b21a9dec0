package store

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/pressly/goose/v3"

	"github.com/agent-sandbox-go/abx/contract"
)

// The form of key that E2B's SDKs accept.
const (
	KeyPrefix = "e2b_"
	KeyDigits = 40
)

const (
	maxKeysOfTeam = 100
	maxNameBytes  = 100
	suffixDigits  = 4
)

// Key describes an API key. The key itself is stored only as a digest.
type Key struct {
	ID       string `json:"id"`
	TeamID   string `json:"team_id"`
	TeamName string `json:"team"`
	Name     string `json:"name"`
	// Suffix is the key's last digits, by which its holder can tell it from others.
	Suffix string `json:"suffix"`
	// CreatedBy is the id of the key that made this one. It is empty if the operator did.
	CreatedBy string    `json:"created_by,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	UsedAt    time.Time `json:"used_at,omitzero"`
}

const selectLiveKeys = `SELECT k.id, k.team_id, t.name, k.name, k.suffix, k.created_by, k.created_at, k.used_at
	FROM api_keys k JOIN teams t ON t.id = k.team_id WHERE k.revoked_at = 0 `

func keyColumns(k *Key) []any {
	return []any{&k.ID, &k.TeamID, &k.TeamName, &k.Name, &k.Suffix, &k.CreatedBy, timeColumn{&k.CreatedAt}, timeColumn{&k.UsedAt}}
}

// NewSecret returns the text of a new key.
func NewSecret() string {
	random := make([]byte, KeyDigits/2)
	rand.Read(random)
	return KeyPrefix + hex.EncodeToString(random)
}

// CheckName refuses a name for people that could not be shown on one line.
func CheckName(name string) error {
	if len(name) > maxNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return contract.ErrInvalidArgument.Errorf("a name is one line of up to %d bytes", maxNameBytes)
	}
	return nil
}

// CreateKey makes a key, and returns its text, which cannot be had again.
func (s *Store) CreateKey(ctx context.Context, team Team, name, createdBy string) (key Key, secret string, err error) {
	if err := CheckName(name); err != nil {
		return key, "", err
	}
	secret = NewSecret()
	key = Key{
		ID: uuid.NewString(), TeamID: team.ID, TeamName: team.Name, Name: name, Suffix: secret[len(secret)-suffixDigits:],
		CreatedBy: createdBy, CreatedAt: time.Now().UTC().Truncate(time.Microsecond),
	}
	err = s.withTeamLocked(ctx, team.ID, func(tx session) error {
		if count, err := tx.count(ctx, `SELECT count(*) FROM api_keys WHERE team_id = $1 AND revoked_at = 0`, team.ID); err != nil {
			return err
		} else if count >= maxKeysOfTeam {
			return contract.ErrQuotaExceeded.Errorf("a team may have %d keys", maxKeysOfTeam).Suggest("Revoke one.")
		}
		return tx.exec(ctx, `INSERT INTO api_keys (id, team_id, digest, name, suffix, created_by, created_at) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
			key.ID, team.ID, digest(secret), name, key.Suffix, createdBy, micros(key.CreatedAt))
	})
	if err != nil {
		return Key{}, "", err
	}
	return key, secret, s.flush(ctx)
}

// flush has SQLite put its commits on the disk, which it otherwise leaves for later.
// A power cut must not bring a revoked key back.
func (s *Store) flush(ctx context.Context) error {
	if s.dialect != goose.DialectSQLite3 {
		return nil
	}
	return s.exec(ctx, `PRAGMA wal_checkpoint(FULL)`)
}

// Keys lists the keys that are not revoked, of one team or, with an empty id, of all.
func (s *Store) Keys(ctx context.Context, teamID string) ([]Key, error) {
	return all(ctx, session{on: s.keyDB}, keyColumns, selectLiveKeys+`AND ($1 = '' OR k.team_id = $1) ORDER BY t.name, k.created_at`, teamID)
}

// KeyByID returns nil for a key that is unknown or revoked.
func (s *Store) KeyByID(ctx context.Context, id string) (*Key, error) {
	return first(ctx, session{on: s.keyDB}, keyColumns, selectLiveKeys+`AND k.id = $1`, id)
}

// KeyBySecret returns nil for a key that is unknown or revoked.
func (s *Store) KeyBySecret(ctx context.Context, secret string) (*Key, error) {
	return first(ctx, session{on: s.keyDB}, keyColumns, selectLiveKeys+`AND k.digest = $1`, digest(secret))
}

// NoteKeyUsed records that a key has just been used.
func (s *Store) NoteKeyUsed(ctx context.Context, id string) error {
	return s.exec(ctx, `UPDATE api_keys SET used_at = $1 WHERE id = $2`, now(), id)
}

// RenameKey changes the name of one of a team's keys.
func (s *Store) RenameKey(ctx context.Context, teamID, id, name string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	return s.changeKey(ctx, `UPDATE api_keys SET name = $1 WHERE team_id = $2 AND id = $3 AND revoked_at = 0`, name, teamID, id)
}

// RevokeKey revokes one of a team's keys.
func (s *Store) RevokeKey(ctx context.Context, teamID, id string) error {
	return s.changeKey(ctx, `UPDATE api_keys SET revoked_at = $1 WHERE team_id = $2 AND id = $3 AND revoked_at = 0`, now(), teamID, id)
}

func (s *Store) changeKey(ctx context.Context, statement string, args ...any) error {
	if changed, err := s.changes(ctx, statement, args...); err != nil {
		return err
	} else if !changed {
		return contract.ErrResourceNotFound.Errorf("the team has no such key")
	}
	return s.flush(ctx)
}
