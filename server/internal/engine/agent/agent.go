// Package agent keeps the sessions, responses and other objects of the agents group, and
// runs their turns.
//
// Each session has one append-only log of events. An event is committed before anyone
// sees it, and in the same transaction the tables that derive from it are brought up to
// date: turns, items, artifacts, subagents, and the deliveries that webhooks are owed.
// Streams read the log itself. A response is a turn of a session that is not listed.
//
// Everything is stored under its owner's name, so no lookup can find another's.
package agent

import (
	"context"
	"crypto/cipher"
	"errors"
	"net/http"
	"os"
	"sync"
	"time"

	"go.etcd.io/bbolt"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/driver"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

// streamGrace is how long streams have to send their last events when the engine closes.
const streamGrace = 500 * time.Millisecond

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

	// The fields of this group are set when the engine opens.
	opening  sync.Mutex
	db       *bbolt.DB
	settings settings
	runner   driver.Runner
	cipher   func() cipher.AEAD
	webhooks http.RoundTripper
	slots    chan struct{}

	life    context.Context
	stop    context.CancelCauseFunc
	closed  chan struct{} // after the last event
	workers sync.WaitGroup
	readers sync.WaitGroup

	// mu keeps the queues in step with the log, so it is held across a transaction.
	mu     sync.Mutex
	queues map[string][]*job

	watching sync.Mutex
	changed  map[string]chan struct{}
	streams  map[string]int

	posting  sync.Mutex
	couriers map[string]chan struct{}

	probing  sync.Mutex
	versions map[string]probedVersion
}

// New returns an Engine. It opens no file and starts nothing before its first use.
func New(config Config) *Engine {
	e := &Engine{config: config, closed: make(chan struct{})}
	e.life, e.stop = context.WithCancelCause(context.Background())
	return e
}

// Resume settles what an earlier server left unfinished, if there was one, without
// waiting for a call. A failure is met again by the first call.
func (e *Engine) Resume() {
	if s, err := readSettings(e.config.Processes.Env().Get); err == nil && s.persist {
		if _, err := os.Stat(s.storePath()); err == nil {
			_ = e.open()
		}
	}
}

var errStopping = contract.ErrConnection.Errorf("the server is stopping").Suggest("Call again when it is back.")

func (e *Engine) open() (err error) {
	e.opening.Lock()
	defer e.opening.Unlock()
	if e.life.Err() != nil {
		return errStopping
	}
	if e.db != nil {
		return nil
	}
	if e.settings, err = readSettings(e.config.Processes.Env().Get); err != nil {
		return err
	}
	e.runner = e.settings.runner
	e.runner.Processes, e.runner.Account = e.config.Processes, e.config.Account
	e.slots, e.webhooks = make(chan struct{}, e.settings.maxTurns), webhookTransport(e.settings.allowPrivate)
	e.queues, e.changed, e.streams = map[string][]*job{}, map[string]chan struct{}{}, map[string]int{}
	e.couriers, e.versions = map[string]chan struct{}{}, map[string]probedVersion{}
	if err := e.openStore(); err != nil {
		return err
	}
	if err := e.recover(); err != nil {
		e.db.Close()
		e.db = nil
		return err
	}
	return nil
}

// Close fails the turns that are queued or running, and closes the store.
func (e *Engine) Close() {
	e.opening.Lock()
	defer e.opening.Unlock()
	// Nothing joins the groups below without one of these locks, and a look at life.
	for _, lock := range []*sync.Mutex{&e.mu, &e.posting, &e.watching} {
		lock.Lock()
		e.stop(errInterrupted)
		lock.Unlock()
	}
	e.workers.Wait()
	close(e.closed)
	if e.db == nil {
		return
	}
	read := make(chan struct{})
	go func() {
		e.readers.Wait()
		close(read)
	}()
	select {
	case <-read:
	case <-time.After(streamGrace):
	}
	e.db.Close()
	if !e.settings.persist {
		_ = os.RemoveAll(e.settings.stateDir) // It is a temporary directory.
	}
}

// Guards are the policy's rules for one call. Those for paths return them resolved.
type Guards struct {
	// Enter is for the directory that the call works in.
	Enter func(path string) (string, error)
	// Allows is for what a listing shows.
	Allows func(path string) bool
	Env    func(map[string]string) error
}

// Caller is the engine as one identity has it for one call.
type Caller struct {
	*Engine
	owner  string
	guards Guards
	// runtime is the one that the call's header names.
	runtime string
}

// As opens the engine, if this is its first use.
func (e *Engine) As(owner, runtime string, guards Guards) (*Caller, error) {
	return &Caller{e, owner, guards, runtime}, e.open()
}

func isNotFound(err error) bool { return errors.Is(err, contract.ErrObjectNotFound) }
