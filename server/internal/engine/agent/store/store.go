// Package store keeps the agents group's data in a state directory: typed tables in one bbolt
// database, sealed secrets, and blobs beside it. It owns the database and the sealing key.
//
// The database's buckets are meta and owners/OWNER/TABLE. The tables that belong to one object,
// such as a session's log, are owners/OWNER/of/ID/TABLE. Values are JSON, so the field names of
// every type that is put in a table are part of the stored format.
//
// A transaction sees one owner's tables, so no lookup can find another owner's objects.
package store

import (
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	formatVersion = "1"
	// lockTimeout is how long to wait for another server to let go of the database.
	lockTimeout = 2 * time.Second
)

// ErrStopping is what a call gets once the server has begun to stop.
var ErrStopping = contract.ErrConnection.Errorf("the server is stopping").Suggest("Call again when it is back.")

// IsNotFound reports whether err says that an object does not exist.
func IsNotFound(err error) bool { return errors.Is(err, contract.ErrObjectNotFound) }

// Store is an open state directory. It is safe for concurrent use.
type Store struct {
	db        *bbolt.DB
	dir       string
	temporary bool
	cipher    func() cipher.AEAD
}

// Options say where a store is.
type Options struct {
	Dir string
	// Temporary uses a new directory in place of Dir, which Close removes.
	Temporary bool
	// Passphrase seals secrets. Without one they can be read only until the store is closed.
	Passphrase string
}

// Path returns the database file of the store in dir.
func Path(dir string) string { return filepath.Join(dir, "agents.db") }

// Open opens a store, and creates it if need be. An error names the database file.
func Open(options Options) (*Store, error) {
	dir, err := makeDir(options)
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", Path(options.Dir), err)
	}
	db, salt, err := openDatabase(Path(dir), options.Temporary)
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", Path(dir), err)
	}
	// Deriving the key is slow on purpose, so it waits for the first secret.
	key := sync.OnceValue(newCipher(options.Passphrase, salt))
	return &Store{db: db, dir: dir, temporary: options.Temporary, cipher: key}, nil
}

func makeDir(options Options) (string, error) {
	if options.Temporary {
		return os.MkdirTemp("", "abx-agents-")
	}
	if err := os.MkdirAll(options.Dir, 0o700); err != nil {
		return "", err
	}
	// Workspaces are compared with this directory by their real paths.
	dir, err := filepath.Abs(options.Dir)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

func openDatabase(path string, temporary bool) (db *bbolt.DB, salt []byte, err error) {
	db, err = bbolt.Open(path, 0o600, &bbolt.Options{Timeout: lockTimeout, NoSync: temporary})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, nil, errors.New("another server is using it")
	}
	if err != nil {
		return nil, nil, err
	}
	err = db.Update(func(t *bbolt.Tx) error {
		salt, err = prepare(t)
		return err
	})
	if err != nil {
		db.Close()
		return nil, nil, err
	}
	return db, salt, nil
}

// prepare checks the format version, or writes it to a new database. It returns the salt of the key.
func prepare(t *bbolt.Tx) (salt []byte, err error) {
	meta, err := t.CreateBucketIfNotExists([]byte("meta"))
	if err != nil {
		return nil, err
	}
	switch version := meta.Get([]byte("version")); string(version) {
	case formatVersion:
		return slices.Clone(meta.Get([]byte("salt"))), nil
	case "":
		salt = []byte(rand.Text())
		if err := meta.Put([]byte("version"), []byte(formatVersion)); err != nil {
			return nil, err
		}
		return salt, meta.Put([]byte("salt"), salt)
	default:
		return nil, fmt.Errorf("it has format %s, from a later release, and this server reads format %s", version, formatVersion)
	}
}

// Dir returns the state directory.
func (s *Store) Dir() string { return s.dir }

// Close waits for the running transactions. Later ones fail with [ErrStopping].
func (s *Store) Close() {
	s.db.Close()
	if s.temporary {
		_ = os.RemoveAll(s.dir) // Nothing in it was meant to last.
	}
}

// Owners returns the name of everyone who has stored something.
func (s *Store) Owners() (owners []string, err error) {
	err = s.View("", func(t *Tx) error {
		bucket := t.bolt.Bucket([]byte("owners"))
		if bucket == nil {
			return nil
		}
		return bucket.ForEachBucket(func(name []byte) error {
			owners = append(owners, string(name))
			return nil
		})
	})
	return owners, err
}

var lastID atomic.Int64

// NewID returns the prefix and 24 hex digits. Ids with one prefix sort by the time of their creation.
func NewID(prefix string) string {
	var noise [5]byte
	_, _ = rand.Read(noise[:]) // It never fails.
	for {
		last := lastID.Load()
		if next := max(time.Now().UnixMicro(), last+1); lastID.CompareAndSwap(last, next) {
			return fmt.Sprintf("%s%014x%x", prefix, next, noise)
		}
	}
}
