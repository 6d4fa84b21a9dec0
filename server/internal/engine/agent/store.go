package agent

import (
	"crypto/rand"
	"encoding/json"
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

// The store's buckets are meta, and owners/OWNER/TABLE. The tables that belong to one
// object, such as a session's log, are owners/OWNER/of/ID/TABLE. Values are JSON.
const (
	formatVersion = "1"
	lockPatience  = 2 * time.Second
)

func (e *Engine) openStore() (err error) {
	s := &e.settings
	if !s.persist {
		s.stateDir, err = os.MkdirTemp("", "abx-agents-")
	} else if err = os.MkdirAll(s.stateDir, 0o700); err == nil {
		// Workspaces are compared with it by their real paths.
		if s.stateDir, err = filepath.Abs(s.stateDir); err == nil {
			s.stateDir, err = filepath.EvalSymlinks(s.stateDir)
		}
	}
	var db *bbolt.DB
	if err == nil {
		db, err = bbolt.Open(s.storePath(), 0o600, &bbolt.Options{Timeout: lockPatience, NoSync: !s.persist})
	}
	if errors.Is(err, bolterrors.ErrTimeout) {
		err = errors.New("another server is using it")
	}
	var salt []byte
	if err == nil {
		if err = db.Update(func(t *bbolt.Tx) error { salt, err = prepare(t); return err }); err != nil {
			db.Close()
		}
	}
	if err != nil {
		return contract.ErrConfig.Errorf("cannot open %s: %v", s.storePath(), err).
			Suggest("Give this server a directory of its own in " + settingPrefix + "STATE_DIR.")
	}
	e.db, e.cipher = db, sync.OnceValue(newCipher(e.config.Passphrase, salt))
	return nil
}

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
		return salt, errors.Join(meta.Put([]byte("version"), []byte(formatVersion)), meta.Put([]byte("salt"), salt))
	default:
		return nil, fmt.Errorf("it has format %s, from a later release, and this server reads format %s", version, formatVersion)
	}
}

// tx is a transaction on one owner's tables. Its first failure is kept, and fails the whole.
type tx struct {
	*Engine
	bolt  *bbolt.Tx
	owner string
	err   error
	// committed runs after a commit.
	committed []func()
}

func (t *tx) check(err error) {
	if t.err == nil && err != nil {
		t.err = fmt.Errorf("the store of the agents group: %w", err)
	}
}

func (e *Engine) transact(writable bool, owner string, work func(*tx) error) error {
	t, begin := &tx{Engine: e, owner: owner}, e.db.View
	if writable {
		begin = e.db.Update
	}
	err := begin(func(bolt *bbolt.Tx) error {
		t.bolt = bolt
		if err := work(t); t.err == nil {
			return err
		}
		return t.err
	})
	if errors.Is(err, bolterrors.ErrDatabaseNotOpen) {
		return errStopping
	} else if err != nil {
		return err
	}
	for _, then := range t.committed {
		then()
	}
	return nil
}

func read[T any](c *Caller, work func(*tx) (T, error)) (result T, err error) {
	err = c.transact(false, c.owner, func(t *tx) error { result, err = work(t); return err })
	return result, err
}

func write[T any](c *Caller, work func(*tx) (T, error)) (result T, err error) {
	err = c.transact(true, c.owner, func(t *tx) error { result, err = work(t); return err })
	return result, err
}

func (t *tx) bucket(create bool, path ...string) *bbolt.Bucket {
	bucket := t.bolt.Cursor().Bucket()
	for _, name := range slices.Concat([]string{"owners", t.owner}, path) {
		next := bucket.Bucket([]byte(name))
		if next == nil && create {
			var err error
			next, err = bucket.CreateBucket([]byte(name))
			t.check(err)
		}
		if bucket = next; bucket == nil {
			return nil
		}
	}
	return bucket
}

// drop removes the tables that belong to an object.
func (t *tx) drop(id string) {
	if t.bucket(false, "of", id) != nil {
		t.check(t.bucket(false, "of").DeleteBucket([]byte(id)))
	}
}

// table holds values by id. Ids sort by creation.
type table[T any] struct {
	tx *tx
	// noun is what an error calls an entry.
	noun string
	path []string
}

func tableOf[T any](t *tx, noun string, path ...string) table[T] { return table[T]{t, noun, path} }

func (t table[T]) raw(id string) []byte {
	if bucket := t.tx.bucket(false, t.path...); bucket != nil {
		return bucket.Get([]byte(id))
	}
	return nil
}

func (t table[T]) has(id string) bool { return t.raw(id) != nil }

// get returns nil if there is no such entry.
func (t table[T]) get(id string) *T {
	raw := t.raw(id)
	if raw == nil {
		return nil
	}
	value := new(T)
	t.tx.check(json.Unmarshal(raw, value))
	return value
}

func (t table[T]) find(id string) (*T, error) {
	if value := t.get(id); value != nil {
		return value, nil
	}
	return nil, t.missing(id)
}

func (t table[T]) missing(id string) error {
	return contract.ErrObjectNotFound.Errorf("there is no %s %q", t.noun, clip(id, 100))
}

func (t table[T]) put(id string, value *T) {
	encoded, err := json.Marshal(value)
	if bucket := t.tx.bucket(true, t.path...); bucket != nil && err == nil {
		bucket.FillPercent = 0.9 // Most keys are appended.
		err = bucket.Put([]byte(id), encoded)
	}
	t.tx.check(err)
}

func (t table[T]) delete(id string) {
	if bucket := t.tx.bucket(false, t.path...); bucket != nil {
		t.tx.check(bucket.Delete([]byte(id)))
	}
}

// ids returns them all, oldest first.
func (t table[T]) ids() (ids []string) {
	if bucket := t.tx.bucket(false, t.path...); bucket != nil {
		cursor := bucket.Cursor()
		for key, _ := cursor.First(); key != nil; key, _ = cursor.Next() {
			ids = append(ids, string(key))
		}
	}
	return ids
}

// first returns the oldest id, or "".
func (t table[T]) first() string {
	if bucket := t.tx.bucket(false, t.path...); bucket != nil {
		key, _ := bucket.Cursor().First()
		return string(key)
	}
	return ""
}

// all yields the entries, oldest first. The table may be changed meanwhile.
func (t table[T]) all(yield func(*T) bool) {
	for _, id := range t.ids() {
		if value := t.get(id); value != nil && !yield(value) {
			return
		}
	}
}

// room refuses one more entry beyond a limit.
func (t table[T]) room(limit int) error {
	if len(t.ids()) >= limit {
		return contract.ErrAgentsLimit.Errorf("the limit of %d is reached for this kind of object: %s", limit, t.noun)
	}
	return nil
}

var lastID atomic.Int64

// newID returns the prefix and 24 hex digits, which sort by time.
func newID(prefix string) string {
	var noise [5]byte
	_, _ = rand.Read(noise[:]) // It never fails.
	for {
		last := lastID.Load()
		if next := max(time.Now().UnixMicro(), last+1); lastID.CompareAndSwap(last, next) {
			return fmt.Sprintf("%s%014x%x", prefix, next, noise)
		}
	}
}

func now() int64 { return time.Now().Unix() }
