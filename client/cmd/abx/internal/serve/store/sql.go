package store

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"
)

// statementTimeout bounds each statement or transaction.
const statementTimeout = 30 * time.Second

// Failure is an error of the database itself. Its text is for the operator alone.
type Failure struct{ Cause error }

func (f Failure) Error() string { return "the database: " + f.Cause.Error() }
func (f Failure) Unwrap() error { return f.Cause }

func failure(err error) error {
	if err == nil {
		return nil
	}
	return Failure{err}
}

// session runs statements, in a transaction or each by itself.
type session struct {
	on interface {
		ExecContext(context.Context, string, ...any) (sql.Result, error)
		QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	}
	provider string
}

// steady keeps a caller who gives up from interrupting a statement. database/sql would then
// drop the connection, and with it a database that is in memory.
func steady(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), statementTimeout)
}

func (s session) exec(ctx context.Context, statement string, args ...any) error {
	_, err := s.changes(ctx, statement, args...)
	return err
}

// changes reports whether a statement has changed any row.
func (s session) changes(ctx context.Context, statement string, args ...any) (bool, error) {
	ctx, cancel := steady(ctx)
	defer cancel()
	result, err := s.on.ExecContext(ctx, statement, args...)
	if err != nil {
		return false, failure(err)
	}
	count, err := result.RowsAffected()
	return count > 0, failure(err)
}

// all reads each row into the fields that columns names.
func all[T any](ctx context.Context, s session, columns func(*T) []any, query string, args ...any) ([]T, error) {
	ctx, cancel := steady(ctx)
	defer cancel()
	rows, err := s.on.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, failure(err)
	}
	defer rows.Close()
	values := []T{}
	for rows.Next() {
		var value T
		if err := rows.Scan(columns(&value)...); err != nil {
			return nil, failure(err)
		}
		values = append(values, value)
	}
	return values, failure(rows.Err())
}

// first returns the first row, or nil.
func first[T any](ctx context.Context, s session, columns func(*T) []any, query string, args ...any) (*T, error) {
	values, err := all(ctx, s, columns, query, args...)
	if len(values) == 0 {
		return nil, err
	}
	return &values[0], err
}

func oneColumn[T any](value *T) []any { return []any{value} }

// count runs a query whose result is one number.
func (s session) count(ctx context.Context, query string, args ...any) (int64, error) {
	number, err := first(ctx, s, oneColumn[int64], query, args...)
	if number == nil {
		return 0, err
	}
	return *number, err
}

func (s *Store) transaction(ctx context.Context, do func(tx session) error) error {
	ctx, cancel := steady(ctx)
	defer cancel()
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return failure(err)
	}
	defer tx.Rollback() //nolint:errcheck // It does nothing after a commit.
	if err := do(session{tx, s.provider}); err != nil {
		return err
	}
	return failure(tx.Commit())
}

// withTeamLocked runs a transaction during which no other, in any copy, changes what the team has.
func (s *Store) withTeamLocked(ctx context.Context, teamID string, do func(tx session) error) error {
	return s.transaction(ctx, func(tx session) error {
		if err := tx.exec(ctx, `UPDATE teams SET rested_at = rested_at WHERE id = $1`, teamID); err != nil {
			return err
		}
		return do(tx)
	})
}

// micros is a time as the tables hold it. The zero time is 0.
func micros(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}

func now() int64 { return time.Now().UnixMicro() }

// timeColumn scans what [micros] wrote.
type timeColumn struct{ into *time.Time }

func (c timeColumn) Scan(value any) error {
	number, ok := value.(int64)
	if !ok {
		return fmt.Errorf("a time is stored as %T", value)
	}
	if number != 0 {
		*c.into = time.UnixMicro(number).UTC()
	}
	return nil
}

// jsonColumn scans what [asJSON] wrote.
type jsonColumn struct{ into any }

func (c jsonColumn) Scan(value any) error {
	text, _ := value.(string)
	return json.Unmarshal([]byte(text), c.into)
}

func asJSON(value any) string {
	encoded, _ := json.Marshal(value) // this package's types always encode
	return string(encoded)
}

// digest is also how a text of any length and content becomes part of an index.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}
