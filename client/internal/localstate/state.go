// Package localstate is what the local provider keeps on disk, and shares with the image cache.
//
// Each sandbox, snapshot and image is a directory. A lock on it says that it is in use,
// and the kernel lets go of that lock however its holder ends, so a crash leaves nothing
// that looks alive.
package localstate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// Root is the directory that holds everything.
type Root string

// At returns the root under home, or if that is "" under $ABX_HOME or ~/.abx.
func At(home string) (Root, error) {
	if home = cmp.Or(home, os.Getenv("ABX_HOME")); home == "" {
		userHome, err := os.UserHomeDir()
		if err != nil {
			return "", contract.ErrConfig.Errorf("there is no place for abx's state: %w", err).Suggest("Set ABX_HOME.")
		}
		home = filepath.Join(userHome, ".abx")
	}
	root, err := filepath.Abs(filepath.Join(home, "local"))
	return Root(root), err
}

// Sandboxes returns the directory of the sandboxes.
func (r Root) Sandboxes() string { return filepath.Join(string(r), "sandboxes") }

// Snapshots returns the directory of the snapshots.
func (r Root) Snapshots() string { return filepath.Join(string(r), "snapshots") }

// Volumes returns the directory of the volumes.
func (r Root) Volumes() string { return filepath.Join(string(r), "volumes") }

// Images returns the directory of the unpacked images.
func (r Root) Images() string { return filepath.Join(string(r), "images") }

// MicroVM returns the root of the microvm provider's sandboxes and snapshots. It lies inside
// this one, so whatever keeps a local sandbox out of this keeps it out of that.
func (r Root) MicroVM() Root { return Root(filepath.Join(string(r), "microvm")) }

// System returns the directory that `abx provider setup` makes for virtual machines.
func (r Root) System() string { return filepath.Join(string(r.MicroVM()), control.SystemLink) }

// Prepare makes the root, readable by its owner alone.
func (r Root) Prepare() error {
	if err := Supported(); err != nil {
		return err
	}
	err := os.MkdirAll(string(r), 0o700)
	if err == nil {
		err = makePrivate(string(r))
	}
	if err != nil {
		return contract.ErrConfig.Errorf("abx cannot keep its state in %s: %w", r, err).
			Suggest("Set ABX_HOME to a directory of your own, on a disk with free space.")
	}
	return nil
}

// unusedID lies in a range that distributions give to no account, and that containers map.
const unusedID = 65530

// Owner returns the host's ids for a sandbox and its files: the caller's, but never root's.
func Owner() (uid, gid int) {
	if os.Geteuid() == 0 {
		return unusedID, unusedID
	}
	return os.Geteuid(), os.Getegid()
}

// ErrBusy means that someone else holds the lock.
var ErrBusy = errors.New("in use")

// Share takes a lock that others may hold too. [Release] lets go.
func Share(dir string) (*os.File, error) { return lock(dir, false) }

// Seize takes a lock that no one else may hold.
func Seize(dir string) (*os.File, error) { return lock(dir, true) }

// Claim makes the directory if it is missing, and seizes it.
func Claim(dir string) (*os.File, error) {
	for {
		if err := os.MkdirAll(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		// Until it is locked it looks abandoned, and another process may sweep it away.
		if held, err := Seize(dir); !errors.Is(err, fs.ErrNotExist) {
			return held, err
		}
	}
}

// Wait pauses between two attempts at a lock.
func Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return contract.AsError(ctx.Err())
	case <-time.After(5 * time.Millisecond):
		return nil
	}
}

// Version is that of every JSON file here.
const Version = 1

// Versioned begins each of them.
type Versioned struct {
	Version int `json:"version"`
}

// ReadJSON refuses a file of another version.
func ReadJSON[T any](path string) (*T, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var header Versioned
	if err := json.Unmarshal(content, &header); err == nil && header.Version != Version {
		return nil, contract.ErrProvider.Errorf("%s has format version %d, and this abx reads version %d", path, header.Version, Version).
			Suggest("Use the release of abx that wrote it.")
	}
	value := new(T)
	if err := json.Unmarshal(content, value); err != nil {
		return nil, contract.ErrProvider.Errorf("%s is damaged: %w", path, err).Suggest("Delete it.")
	}
	return value, nil
}

// WriteJSON makes the file appear whole or not at all, even after a power cut.
func WriteJSON[T any](path string, value T) error {
	draft, err := os.CreateTemp(filepath.Dir(path), ".draft")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := json.NewEncoder(draft).Encode(value); err != nil {
		return errors.Join(err, draft.Close())
	}
	if err := errors.Join(draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
