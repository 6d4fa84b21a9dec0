// Package session gives sandboxes names that last across programs.
//
// A session is a small file that names a sandbox. It holds no token, and it
// does not keep the sandbox alive past its lifetime.
package session

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/contract"
)

// Targets for errors.Is.
const (
	ErrNotFound = contract.ErrSessionNotFound
	ErrExists   = contract.ErrSessionExists
)

// Session is a name and the sandbox that it stands for.
type Session struct {
	Name      string
	SandboxID string
	Template  string
	Metadata  map[string]string
	CreatedAt time.Time
	// LastConnected is zero until the first Connect.
	LastConnected time.Time
}

// Options configure a [Store]. The zero value works.
type Options struct {
	// Dir holds the sessions. Empty means "sessions" in abx's home.
	Dir string
	// Client configures the client that creates and finds the sandboxes.
	Client client.Options
}

// Store is a directory of sessions. Any number of goroutines and programs may use one at a time.
type Store struct {
	dir     string
	options client.Options
	config  *config.Config
}

// Open returns a store. Its directory is made on first use.
func Open(options Options) (*Store, error) {
	configuration, err := config.Load(config.Sources{Override: options.Client.Settings})
	if err != nil {
		return nil, err
	}
	dir := cmp.Or(options.Dir, filepath.Join(configuration.Get(contract.ConfigHome), "sessions"))
	return &Store{dir, options.Client, configuration}, nil
}

// Start creates a sandbox under a name. It is [ErrExists] if a live sandbox has
// that name, and takes over the name of one that has ended.
func (s *Store) Start(ctx context.Context, name string, spec client.Spec) (*client.Sandbox, error) {
	taken := ErrExists.Errorf("the session %q exists", name)
	old, err := s.load(name)
	if err == nil {
		var sb *client.Sandbox
		if sb, err = s.connect(ctx, old); err == nil {
			sb.Close()
			return nil, taken
		}
	}
	if !errors.Is(err, ErrNotFound) && !errors.Is(err, client.ErrSandboxNotFound) {
		return nil, err
	}

	// Creating can take minutes, so the lock is not held meanwhile.
	c, err := client.New(s.options)
	if err != nil {
		return nil, err
	}
	sb, err := c.Create(ctx, spec)
	if err != nil {
		return nil, err
	}
	err = s.change(ctx, name, func(now *record) (*record, error) {
		if now != nil && (old == nil || now.SandboxID != old.SandboxID) {
			return nil, taken
		}
		return s.newRecord(name, sb.ID(), spec), nil
	})
	if err != nil {
		// With a retry key, the winner of the name may hold this very sandbox.
		if winner, _ := s.load(name); winner != nil && winner.id() == sb.ID() {
			return sb, nil
		}
		return nil, errors.Join(err, sb.Kill(ctx))
	}
	return sb, nil
}

// Connect comes back to a session's sandbox. It is [ErrNotFound] for an unknown
// name, and client.ErrSandboxNotFound if the sandbox has ended.
func (s *Store) Connect(ctx context.Context, name string) (*client.Sandbox, error) {
	r, err := s.load(name)
	if err != nil {
		return nil, err
	}
	sb, err := s.connect(ctx, r)
	if err != nil {
		return nil, err
	}
	err = s.change(ctx, name, func(now *record) (*record, error) {
		if now != nil {
			now.LastConnected = timestamp(time.Now())
		}
		return now, nil
	})
	if err != nil {
		return nil, errors.Join(err, sb.Close())
	}
	return sb, nil
}

// connect goes to the control plane that the session was made on, unless this run names another.
func (s *Store) connect(ctx context.Context, r *record) (*client.Sandbox, error) {
	keys := addressKeys[r.provider()]
	options := s.options
	options.Settings = func(key string) string {
		switch value := s.config.Value(key); value.Layer {
		case config.Override:
			return value.Text
		case config.Environ:
			return ""
		}
		return map[string]string{keys.url: r.APIURL, keys.domain: r.Domain}[key]
	}
	c, err := client.New(options)
	if err != nil {
		return nil, err
	}
	return c.Connect(ctx, r.id())
}

// Stop kills a session's sandbox, if it still lives, and removes the session.
func (s *Store) Stop(ctx context.Context, name string) error {
	r, err := s.load(name)
	if err != nil {
		return err
	}
	sb, err := s.connect(ctx, r)
	if err == nil {
		err = sb.Kill(ctx)
	}
	if err != nil && !errors.Is(err, client.ErrSandboxNotFound) {
		return err
	}
	return s.remove(ctx, r)
}

// Forget removes a session and leaves its sandbox running.
func (s *Store) Forget(ctx context.Context, name string) error {
	r, err := s.load(name)
	if err != nil {
		return err
	}
	return s.remove(ctx, r)
}

func (s *Store) remove(ctx context.Context, r *record) error {
	return s.change(ctx, r.Name, func(now *record) (*record, error) {
		if now != nil && now.SandboxID != r.SandboxID {
			return now, nil // the name was started anew meanwhile
		}
		return nil, nil
	})
}

// Get describes a session. It does not ask whether the sandbox lives.
func (s *Store) Get(name string) (Session, error) {
	r, err := s.load(name)
	if err != nil {
		return Session{}, err
	}
	return r.session(), nil
}
