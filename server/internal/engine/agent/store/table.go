package store

import (
	"encoding/json"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
)

// Table holds values by id, within one transaction. It comes into being at the first write.
type Table[T any] struct {
	tx *Tx
	// noun is what an error calls an entry.
	noun string
	path []string
}

// TableOf returns the owner's table at a path of buckets. noun is what errors call an entry.
func TableOf[T any](t *Tx, noun string, path ...string) Table[T] {
	return Table[T]{t, noun, path}
}

// Raw returns an entry's JSON, or nil. It is valid only during the transaction.
func (t Table[T]) Raw(id string) []byte {
	if bucket := t.tx.bucket(false, t.path...); bucket != nil {
		return bucket.Get([]byte(id))
	}
	return nil
}

// Has reports whether there is such an entry.
func (t Table[T]) Has(id string) bool { return t.Raw(id) != nil }

// Get returns nil if there is no such entry.
func (t Table[T]) Get(id string) *T {
	raw := t.Raw(id)
	if raw == nil {
		return nil
	}
	value := new(T)
	t.tx.check(json.Unmarshal(raw, value))
	return value
}

// Find returns an entry, or the error of [Table.Missing].
func (t Table[T]) Find(id string) (*T, error) {
	if value := t.Get(id); value != nil {
		return value, nil
	}
	return nil, t.Missing(id)
}

// Missing returns the not-found error for an id.
func (t Table[T]) Missing(id string) error {
	return contract.ErrObjectNotFound.Errorf("there is no %s %q", t.noun, shape.Clip(id, 100))
}

// Put adds or replaces an entry.
func (t Table[T]) Put(id string, value *T) {
	encoded, err := json.Marshal(value)
	if bucket := t.tx.bucket(true, t.path...); bucket != nil && err == nil {
		bucket.FillPercent = 0.9 // Most keys are appended.
		err = bucket.Put([]byte(id), encoded)
	}
	t.tx.check(err)
}

// Delete removes an entry, if it exists.
func (t Table[T]) Delete(id string) {
	if bucket := t.tx.bucket(false, t.path...); bucket != nil {
		t.tx.check(bucket.Delete([]byte(id)))
	}
}

// IDs returns all ids, oldest first.
func (t Table[T]) IDs() (ids []string) {
	if bucket := t.tx.bucket(false, t.path...); bucket != nil {
		cursor := bucket.Cursor()
		for key, _ := cursor.First(); key != nil; key, _ = cursor.Next() {
			ids = append(ids, string(key))
		}
	}
	return ids
}

// First returns the oldest id, or "".
func (t Table[T]) First() string {
	if bucket := t.tx.bucket(false, t.path...); bucket != nil {
		key, _ := bucket.Cursor().First()
		return string(key)
	}
	return ""
}

// All yields the entries, oldest first. The loop may change the table.
func (t Table[T]) All(yield func(*T) bool) {
	for _, id := range t.IDs() {
		if value := t.Get(id); value != nil && !yield(value) {
			return
		}
	}
}

// CheckRoom fails if the table already has limit entries.
func (t Table[T]) CheckRoom(limit int) error {
	if len(t.IDs()) >= limit {
		return contract.ErrAgentsLimit.Errorf("the limit of %d is reached for this kind of object: %s", limit, t.noun)
	}
	return nil
}

// Sequence returns the number that [Table.NextSequence] last gave out, or 0.
func (t Table[T]) Sequence() uint64 {
	if bucket := t.tx.bucket(false, t.path...); bucket != nil {
		return bucket.Sequence()
	}
	return 0
}

// NextSequence advances the table's counter, which starts at 1. If ok is false, the transaction has failed.
func (t Table[T]) NextSequence() (sequence uint64, ok bool) {
	bucket := t.tx.bucket(true, t.path...)
	if bucket == nil {
		return 0, false
	}
	sequence, err := bucket.NextSequence()
	t.tx.check(err)
	return sequence, true
}

// shown is a stored record with a part that the API shows.
type shown[T any] interface{ Show() *T }

// List returns a page of the shown parts of a table's records. keep filters them, and may be nil.
func List[T any, R shown[T]](from Table[R], params *api.ListParams, keep func(*T) bool) (*api.List[T], error) {
	return shape.Page(from.IDs(), params, func(id string) *T {
		if entry := (*from.Get(id)).Show(); keep == nil || keep(entry) {
			return entry
		}
		return nil
	})
}

// Show returns the shown part of one record.
func Show[T any, R shown[T]](from Table[R], id string) (*T, error) {
	record, err := from.Find(id)
	if err != nil {
		return nil, err
	}
	return (*record).Show(), nil
}

// Remove deletes an entry of a table, with the tables that belong to it.
func Remove[R any](from Table[R], id, object string) (*api.Deleted, error) {
	if !from.Has(id) {
		return nil, from.Missing(id)
	}
	from.Delete(id)
	from.tx.Drop(id)
	return shape.Deleted(id, object), nil
}
