package store

import (
	"context"
	"database/sql"

	"github.com/pressly/goose/v3"
)

// Exec runs any statement.
func (s *Store) Exec(ctx context.Context, statement string) error { return s.exec(ctx, statement) }

// OpenAtVersion opens a database as a release did that knew only the first migrations.
func OpenAtVersion(ctx context.Context, driver, source string, version int64) (*Store, error) {
	db, err := sql.Open(driver, source)
	if err != nil {
		return nil, err
	}
	dialect := map[string]goose.Dialect{"sqlite": goose.DialectSQLite3, "pgx": goose.DialectPostgres}[driver]
	return prepare(db, dialect, func(s *Store) error {
		migrator, err := s.migrator()
		if err == nil {
			_, err = migrator.UpTo(ctx, version)
		}
		return err
	})
}
