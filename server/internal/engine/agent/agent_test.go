package agent

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

func newCaller(t *testing.T, state string) (*Caller, error) {
	e := New(Config{Processes: process.New(process.Options{Env: []string{"ABX_AGENTS_STATE_DIR=" + state}}), Workdir: t.TempDir()})
	t.Cleanup(e.Close)
	return e.As("ann", "", Guards{Enter: func(path string) (string, error) { return path, nil }})
}

func TestAStoreOfALaterFormatIsLeftAlone(t *testing.T) {
	state := t.TempDir()
	db, err := bbolt.Open(filepath.Join(state, "agents.db"), 0o600, nil)
	if err != nil {
		t.Fatal(err)
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		meta, _ := tx.CreateBucket([]byte("meta"))
		return meta.Put([]byte("version"), []byte("2"))
	})
	if err := errors.Join(err, db.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := newCaller(t, state); !errors.Is(err, contract.ErrConfig) || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}
