package session

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/gofrs/flock"

	"github.com/agent-sandbox-go/abx/client/internal/wholefile"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	maxNameBytes = 200
	maxFileBytes = 1 << 20
	lockWait     = 30 * time.Second
)

// path returns the file of a name. The Python SDK's own file names collide, so
// one is used only if it already holds this name.
func (s *Store) path(name string) string {
	plain := strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || r == '-' {
			return r
		}
		return '_'
	}, name)
	pythonPath := filepath.Join(s.dir, plain+".json")
	if r, err := read(pythonPath); err == nil && r.Name == name {
		return pythonPath
	}
	digest := sha256.Sum256([]byte(name))
	return filepath.Join(s.dir, fmt.Sprintf("%s.%x.json", plain, digest[:8]))
}

func read(path string) (*record, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	var r *record
	if info.Size() > maxFileBytes {
		err = errors.New("it is larger than 1 MiB")
	} else if data, readErr := os.ReadFile(path); readErr != nil {
		return nil, readErr
	} else {
		r, err = decode(bytes.TrimPrefix(data, []byte("\ufeff")))
	}
	if err != nil {
		return nil, contract.ErrSession.Errorf("%s is no session: %w", path, err).Suggest("Correct the file, or remove it.")
	}
	return r, nil
}

func (s *Store) load(name string) (*record, error) {
	if name == "" || len(name) > maxNameBytes || !utf8.ValidString(name) {
		return nil, contract.ErrInvalidArgument.Errorf("a session's name is 1 to %d bytes of text", maxNameBytes)
	}
	r, err := read(s.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotFound.Errorf("there is no session %q", name)
	}
	return r, storeError(err)
}

// change replaces a name's record under the lock. Nil, given or returned, is no record.
func (s *Store) change(ctx context.Context, name string, edit func(*record) (*record, error)) error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return storeError(err)
	}
	// The record of a sandbox that was made or killed is due even if the caller has given up.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lockWait)
	defer cancel()
	lock := flock.New(filepath.Join(s.dir, ".lock"))
	if _, err := lock.TryLockContext(ctx, 2*time.Millisecond); err != nil {
		return contract.ErrSession.Errorf("cannot lock %s: %w", lock.Path(), err).Suggest("End the program that holds it, and try again.")
	}
	defer lock.Close()

	now, err := s.load(name)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	next, err := edit(now)
	switch {
	case err != nil || next == nil && now == nil:
		return err
	case next == nil:
		return storeError(os.Remove(s.path(name)))
	}
	data, err := next.encode()
	if err != nil {
		return storeError(err)
	}
	return storeError(wholefile.Write(s.path(name), bytes.NewReader(data), 0o600))
}

// List returns the sessions, sorted by name. If some files cannot be read, it
// returns the others together with an error that names those.
func (s *Store) List() ([]Session, error) {
	entries, err := os.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var sessions []Session
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		if r, readErr := read(filepath.Join(s.dir, entry.Name())); readErr == nil {
			sessions = append(sessions, r.session())
		} else if !errors.Is(readErr, fs.ErrNotExist) {
			err = errors.Join(err, readErr)
		}
	}
	slices.SortFunc(sessions, func(a, b Session) int { return strings.Compare(a.Name, b.Name) })
	return sessions, storeError(err)
}

func storeError(err error) error {
	if err == nil || errors.Is(err, contract.ErrSession) {
		return err
	}
	return contract.ErrSession.Errorf("%w", err)
}
