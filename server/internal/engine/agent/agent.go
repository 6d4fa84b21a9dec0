// Package agent carries out the calls of the agents group. It checks requests, keeps the objects
// that are only stored (agents, vaults, environments and uploads), and joins the parts that have
// state of their own:
//
//   - [store] owns the database.
//   - [sessions] keeps each session's log of events, and owns the streams that read it.
//   - [turns] owns the turns that are queued or running.
//   - [delivery] owns the goroutines that call webhooks.
package agent

import (
	"context"
	"os"
	"sync"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/delivery"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/driver"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/sessions"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/turns"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

// Config is what an Engine works with. Its settings are variables of Processes.
type Config struct {
	Processes *process.Engine
	// Account runs the agents and owns their files. Nil means the server's user.
	Account *account.Account
	// Workdir is the workspace of a session that names none, unless /workspace is there.
	Workdir string
	// Passphrase seals the secrets that are stored. Without one they last as long as the engine.
	Passphrase string
	// Readable is false for a file or a directory that is not searched for artifacts.
	Readable func(path string) bool
	// CheckPath applies the path rules of an endpoint.
	CheckPath func(contract.EndpointID, string) error
}

// Engine is safe for concurrent use.
type Engine struct {
	config Config
	// life ends at Close, which stops the work of every part.
	life context.Context
	stop context.CancelCauseFunc

	versions versionCache

	// opening serializes open and Close. The fields below are set by open, and do not change once it has succeeded.
	opening  sync.Mutex
	settings settings
	runner   driver.Runner
	db       *store.Store
	logs     *sessions.Logs
	queue    *turns.Queue
	couriers *delivery.Couriers
}

// Stream follows a session's log. It must be closed.
type Stream[T any] = sessions.Stream[T]

// New returns an Engine. It opens no file and starts nothing before its first use.
func New(config Config) *Engine {
	e := &Engine{config: config}
	e.life, e.stop = context.WithCancelCause(context.Background())
	return e
}

// Resume opens the store now, if an earlier server left one, so that its unfinished turns are failed and its
// webhooks delivered without waiting for a call. An error is dropped here, since the first call will meet it again.
func (e *Engine) Resume() {
	if s, err := readSettings(e.config.Processes.Env().Get); err == nil && s.persist {
		if _, err := os.Stat(store.Path(s.stateDir)); err == nil {
			_ = e.open()
		}
	}
}

// open reads the settings, opens the store and builds the parts, unless that is done.
func (e *Engine) open() (err error) {
	e.opening.Lock()
	defer e.opening.Unlock()
	if e.life.Err() != nil {
		return store.ErrStopping
	}
	if e.db != nil {
		return nil
	}
	e.settings, err = readSettings(e.config.Processes.Env().Get)
	if err != nil {
		return err
	}
	e.runner = e.settings.runner
	e.runner.Processes = e.config.Processes
	e.runner.Account = e.config.Account

	db, err := store.Open(store.Options{Dir: e.settings.stateDir, Temporary: !e.settings.persist, Passphrase: e.config.Passphrase})
	if err != nil {
		return contract.ErrConfig.Errorf("%v", err).Suggest("Give this server a directory of its own in " + settingPrefix + "STATE_DIR.")
	}
	e.couriers = delivery.New(e.life, db, e.settings.allowPrivate)
	e.logs = sessions.New(e.life, db, e.couriers, e.settings.maxEvents)
	e.queue = turns.New(e.life, turns.Config{Store: db, Logs: e.logs, Runner: &e.runner, MaxRunning: e.settings.maxTurns, Capture: e.capture})
	if err := e.recover(db); err != nil {
		db.Close()
		return err
	}
	e.db = db
	return nil
}

// recover deals with what an earlier server left unfinished.
func (e *Engine) recover(db *store.Store) error {
	owners, err := db.Owners()
	if err != nil {
		return err
	}
	for _, owner := range owners {
		err := db.Update(owner, func(t *store.Tx) error {
			for l := range e.logs.All(t) {
				turns.Recover(l)
			}
			e.logs.ForgetUnstored(t)
			e.couriers.Resume(t)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Close fails the turns that are queued or running, and closes the store.
func (e *Engine) Close() {
	e.opening.Lock()
	defer e.opening.Unlock()
	e.stop(turns.ErrInterrupted)
	if e.db == nil {
		return
	}
	e.queue.Wait()
	e.couriers.Wait()
	e.logs.Drain()
	e.db.Close()
}

// Guards apply the policy's rules for one call.
type Guards struct {
	// Enter checks a path that the call works in, and returns it with links resolved.
	Enter func(path string) (string, error)
	// Allows reports whether a listing may show a path.
	Allows func(path string) bool
	// Env checks variables that the call would set.
	Env func(map[string]string) error
}

// Caller is the engine as one owner sees it during one call.
type Caller struct {
	*Engine
	owner  string
	guards Guards
	// runtime is the one that the call's header names.
	runtime string
}

// As returns the Caller for an owner. It opens the engine, if this is its first use.
func (e *Engine) As(owner, runtime string, guards Guards) (*Caller, error) {
	return &Caller{e, owner, guards, runtime}, e.open()
}

// read returns the result of work in a read-only transaction on the caller's tables.
func read[T any](c *Caller, work func(*store.Tx) (T, error)) (result T, err error) {
	err = c.db.View(c.owner, func(t *store.Tx) error {
		result, err = work(t)
		return err
	})
	return result, err
}

// write is [read] in a writable transaction.
func write[T any](c *Caller, work func(*store.Tx) (T, error)) (result T, err error) {
	err = c.db.Update(c.owner, func(t *store.Tx) error {
		result, err = work(t)
		return err
	})
	return result, err
}

// submitting is [write] for work that also adds or cancels turns.
func submitting[T any](c *Caller, work func(*store.Tx, turns.Editor) (T, error)) (result T, err error) {
	err = c.queue.Update(c.owner, func(t *store.Tx, q turns.Editor) error {
		result, err = work(t, q)
		return err
	})
	return result, err
}
