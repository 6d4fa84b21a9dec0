package supervisor

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// Killing a paused sandbox is how one makes room, and that needs a supervisor to take it over.
func TestRecordIsTakenOverOnAFullDisk(t *testing.T) {
	dir := t.TempDir()
	if _, err := createRecord(dir, &controlv1.LocalRecord{Token: "kept"}, false); err != nil {
		t.Fatal(err)
	}
	fill := func(dir string) {
		if err := os.Symlink("/dev/full", filepath.Join(dir, control.RecordFile+".new")); err != nil {
			t.Fatal(err)
		}
	}
	fill(dir)
	if _, err := createRecord(dir, &controlv1.LocalRecord{Token: "kept", Paused: true}, false); err != nil {
		t.Fatal(err)
	}
	if record, err := readRecord(dir); err != nil || record.GetToken() != "kept" || !record.GetPaused() {
		t.Errorf("got %v, %v", record, err)
	}

	empty := t.TempDir()
	fill(empty)
	if _, err := createRecord(empty, &controlv1.LocalRecord{}, false); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("a first record gave %v", err)
	}
}
