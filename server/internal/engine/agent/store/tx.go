package store

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// Tx is a transaction on one owner's tables. Table methods return no storage errors:
// the transaction remembers the first one, and fails with it at the end.
type Tx struct {
	store       *Store
	bolt        *bbolt.Tx
	owner       string
	err         error
	afterCommit []func()
}

// View runs work in a read-only transaction.
func (s *Store) View(owner string, work func(*Tx) error) error {
	return s.transact(s.db.View, owner, work)
}

// Update runs work in a writable transaction, which is committed unless work fails.
func (s *Store) Update(owner string, work func(*Tx) error) error {
	return s.transact(s.db.Update, owner, work)
}

func (s *Store) transact(begin func(func(*bbolt.Tx) error) error, owner string, work func(*Tx) error) error {
	t := &Tx{store: s, owner: owner}
	err := begin(func(bolt *bbolt.Tx) error {
		t.bolt = bolt
		err := work(t)
		return cmp.Or(t.err, err)
	})
	if errors.Is(err, bolterrors.ErrDatabaseNotOpen) {
		return ErrStopping
	}
	if err != nil {
		return err
	}
	for _, then := range t.afterCommit {
		then()
	}
	return nil
}

// Store returns the store that the transaction belongs to.
func (t *Tx) Store() *Store { return t.store }

// Owner returns whose tables the transaction sees.
func (t *Tx) Owner() string { return t.owner }

// AfterCommit has then called once the transaction has succeeded, and never if it fails.
func (t *Tx) AfterCommit(then func()) { t.afterCommit = append(t.afterCommit, then) }

// check remembers the first storage error.
func (t *Tx) check(err error) {
	if t.err == nil && err != nil {
		t.err = fmt.Errorf("the store of the agents group: %w", err)
	}
}

// bucket returns one of the owner's buckets, or nil if it does not exist and was not created.
func (t *Tx) bucket(create bool, path ...string) *bbolt.Bucket {
	bucket := t.bolt.Cursor().Bucket()
	for _, name := range slices.Concat([]string{"owners", t.owner}, path) {
		next := bucket.Bucket([]byte(name))
		if next == nil && create {
			var err error
			next, err = bucket.CreateBucket([]byte(name))
			t.check(err)
		}
		bucket = next
		if bucket == nil {
			return nil
		}
	}
	return bucket
}

// Drop removes the tables that belong to an object.
func (t *Tx) Drop(id string) {
	if t.bucket(false, "of", id) != nil {
		t.check(t.bucket(false, "of").DeleteBucket([]byte(id)))
	}
}
