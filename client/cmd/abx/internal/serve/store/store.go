// Package store is the database of `abx serve`, in SQLite or PostgreSQL with one schema.
// It holds what no provider knows. Copies of the service agree through it alone.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	_ "modernc.org/sqlite" // registers the driver

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	// SQLitePrefix comes before a file's path in a location for [Open].
	SQLitePrefix = "sqlite:"

	maxPostgresConnections = 16
	keyConnections         = 2
	// migrationLock names a PostgreSQL advisory lock. It spells "abxserve".
	migrationLock = 0x6162787365727665
)

//go:embed migrations/*.sql
var migrations embed.FS

// Store is safe for concurrent use, by several processes too.
type Store struct {
	session
	db      *sql.DB
	dialect goose.Dialect
	// keyDB is db, or connections that no writer holds up, so that a busy database does not cut the streams of good keys.
	keyDB    *sql.DB
	inMemory bool
}

// Open connects to "postgres://..." or to "sqlite:FILE", and brings the schema up to date.
func Open(ctx context.Context, location string) (*Store, error) {
	location = strings.TrimSpace(location)
	if file, ok := strings.CutPrefix(location, SQLitePrefix); ok && file != "" {
		return openFile(ctx, file)
	}
	// The parser's own error could repeat a password.
	config, err := pgx.ParseConfig(location)
	if err != nil || !strings.HasPrefix(location, "postgres://") && !strings.HasPrefix(location, "postgresql://") {
		return nil, contract.ErrConfig.Errorf("the database's URL is malformed").
			Suggest("Write postgres://USER:PASSWORD@HOST/DATABASE, with special characters percent-encoded, or sqlite:FILE.")
	}
	// A copy that is cut off in mid-transaction must not keep its team locked.
	config.RuntimeParams["idle_in_transaction_session_timeout"] = "15s"
	db := stdlib.OpenDB(*config)
	db.SetMaxOpenConns(maxPostgresConnections)
	db.SetMaxIdleConns(maxPostgresConnections)
	return prepare(db, goose.DialectPostgres, func(s *Store) error {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		if _, err := conn.ExecContext(ctx, "SELECT pg_advisory_lock($1)", migrationLock); err != nil {
			return err
		}
		defer conn.ExecContext(ctx, "SELECT pg_advisory_unlock($1)", migrationLock) //nolint:errcheck // A broken connection unlocks too.
		if err := s.migrate(ctx); err != nil {
			return err
		}
		s.keyDB = stdlib.OpenDB(*config)
		s.keyDB.SetMaxOpenConns(keyConnections)
		return nil
	})
}

// OpenInMemory returns a store that lasts as long as the process.
func OpenInMemory(ctx context.Context) (*Store, error) {
	s, err := openSQLite(ctx, ":memory:?_pragma=temp_store(MEMORY)&")
	if err == nil {
		s.inMemory = true
	}
	return s, err
}

func openFile(ctx context.Context, file string) (*Store, error) {
	file, err := filepath.Abs(file)
	if err != nil {
		return nil, cannotOpen(err)
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return nil, cannotOpen(err)
	}
	lock := flock.New(file + ".lock")
	if err := lock.Lock(); err != nil {
		return nil, cannotOpen(err)
	}
	defer lock.Close()
	// SQLite would let everyone read a file that it makes. One that exists is not opened here,
	// since closing it would drop the locks that SQLite has on it in this process.
	if made, err := os.OpenFile(file, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		made.Close()
	}
	address := url.URL{Path: "/" + strings.TrimPrefix(filepath.ToSlash(file), "/")}
	source := "file://" + address.EscapedPath() + "?_pragma=busy_timeout(30000)&"
	s, err := openSQLite(ctx, source+"_pragma=journal_mode(WAL)&_pragma=synchronous(NORMAL)&")
	if err != nil {
		return nil, err
	}
	if s.keyDB, err = sql.Open("sqlite", source+"_pragma=query_only(1)"); err != nil {
		s.db.Close()
		return nil, cannotOpen(err)
	}
	s.keyDB.SetMaxOpenConns(keyConnections)
	return s, nil
}

func openSQLite(ctx context.Context, source string) (*Store, error) {
	db, err := sql.Open("sqlite", source+"_pragma=foreign_keys(1)&_txlock=immediate")
	if err != nil {
		return nil, cannotOpen(err)
	}
	// SQLite has one writer at a time, and waiting here is quicker than in its busy handler.
	db.SetMaxOpenConns(1)
	return prepare(db, goose.DialectSQLite3, func(s *Store) error { return s.migrate(ctx) })
}

func prepare(db *sql.DB, dialect goose.Dialect, migrate func(*Store) error) (*Store, error) {
	s := &Store{session: session{on: db}, db: db, keyDB: db, dialect: dialect}
	if err := migrate(s); err != nil {
		db.Close()
		return nil, cannotOpen(err)
	}
	return s, nil
}

func cannotOpen(err error) error {
	return contract.ErrConfig.Errorf("the database cannot be opened: %w", err).Suggest("Check --database, or that ABX_HOME is writable.")
}

func (s *Store) migrator() (*goose.Provider, error) {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return nil, err
	}
	return goose.NewProvider(s.dialect, s.db, files)
}

func (s *Store) migrate(ctx context.Context) error {
	migrator, err := s.migrator()
	if err != nil {
		return err
	}
	found, known, err := migrator.GetVersions(ctx)
	if err != nil {
		return err
	}
	if found > known {
		return contract.ErrConfig.Errorf("a newer abx has brought it to version %d, and this one knows version %d: upgrade abx", found, known)
	}
	_, err = migrator.Up(ctx)
	return err
}

// For returns a view that has only one provider's sandboxes. Services with different
// providers may share a database, as they do by default if they share ABX_HOME.
func (s *Store) For(provider string) *Store {
	view := *s
	view.provider = provider
	return &view
}

// Close closes the connections.
func (s *Store) Close() error { return errors.Join(s.keyDB.Close(), s.db.Close()) }
