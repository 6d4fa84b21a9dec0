// Package process runs the commands of every face, on pipes or on a terminal.
//
// A command's output goes to a bounded log, in which one offset counts the bytes
// of all its streams. There are three ways to read it:
//
//   - [Process.Own] is for the one client that acknowledges what it has received.
//     The log keeps the rest, and slows the command, even while that client is cut off.
//   - [Process.Hold] is for a client that cannot acknowledge. Delivery counts
//     instead, and the command is slowed only while the reader is open.
//   - [Process.Follow] never slows the command, and is told of what it missed.
//
// [Engine.Run] starts a command and holds it to its end.
package process

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/journal"
)

// Options configure an Engine. The zero value works.
type Options struct {
	// Env is what children inherit, as NAME=value. Nil means the server's environment.
	Env []string
	// Secret reports the names in Env that children must not inherit.
	Secret func(name string) bool
	// Dir is where a command runs if it names no directory. Empty means the server's.
	// It is made again, for DirOwner, if a command has removed it.
	Dir string
	// DirOwner is who runs commands by default. A HOME that is set later is theirs.
	DirOwner *account.Account
	// Spawn, if set, starts each child: it may change the child, and then calls its Fork.
	Spawn func(*Child) (pid int, err error)
	// Journal, if set, is told of the commands that are Recorded.
	Journal *journal.Journal

	LogBytes   int64         // output retained for one command; 4 MiB
	Budget     int64         // output retained for all commands; 32 MiB
	MaxRunning int           // commands that run at once; 4096
	OwnerGrace time.Duration // how long output waits for an owner that is cut off; 2 minutes
	Retention  time.Duration // how long a finished command can be found; 1 hour

	DrainSilence time.Duration // the silence that ends a command's output after its exit; 100 ms
	DrainLimit   time.Duration // how long its output may go on after its exit; 3 s
}

// Spec describes a command.
type Spec struct {
	// ID names the command. If it is empty the engine makes one up.
	ID string
	// Tag is a label by which the command can be found. It need not be unique.
	Tag string
	// Kind says which endpoint started the command, for listings and for MaxOfKind.
	Kind string
	// MaxOfKind, if positive, refuses the start when that many of this Kind are running.
	MaxOfKind int
	// Label is the command as its caller wrote it, and Starter is who that was.
	// The engine only keeps them.
	Label, Starter string
	// Recorded puts the command in the journal. It is for callers' commands, not the server's helpers.
	Recorded bool

	// Argv[0] is looked up in the child's PATH, unless Path names the file to run.
	Argv []string
	Path string
	// Env is laid over the engine's environment.
	Env map[string]string
	// Inherit, if set, says which of the engine's variables the command gets.
	Inherit func(name string) bool

	Dir string
	// Account is who the command runs as. Nil means the server's user.
	Account *account.Account

	// Terminal runs the command on a pseudo-terminal of this size, and not on pipes.
	Terminal *Size
	// Stdin gives the command a pipe in place of the null device.
	Stdin bool
	// MergeOutput sends standard error down the pipe of standard output.
	MergeOutput bool
	// Discard sends both to the null device.
	Discard bool
	// ExtraFiles become descriptors 3 and up, as they are. The caller closes them after Start.
	ExtraFiles []*os.File

	// Owned keeps the output from its first byte for an owner who has yet to
	// call Own or Claim. Without it the command is detached from the start.
	Owned bool
	// LogBytes replaces the engine's bound on this command's retained output.
	LogBytes int64
	// Timeout, if positive, kills the command after that long.
	Timeout time.Duration
	// OwnerTimeout is the same, but is the owner's own wish, which [Process.Release] takes back.
	OwnerTimeout time.Duration
	// MaxOutput, if positive, cuts the output after that many bytes and kills the
	// command. The exit's Reason then says so, even if it ended first by itself.
	MaxOutput int64
}

// Engine starts commands and keeps track of them. It is safe for concurrent use.
type Engine struct {
	options  Options
	env      *Environment
	store    store
	registry registry
	markBase uint64
}

// New returns an Engine. It starts nothing and touches no file.
func New(options Options) *Engine {
	options.LogBytes = cmp.Or(options.LogBytes, 4<<20)
	options.Budget = cmp.Or(options.Budget, 32<<20)
	options.MaxRunning = cmp.Or(options.MaxRunning, 4096)
	options.OwnerGrace = cmp.Or(options.OwnerGrace, 2*time.Minute)
	options.Retention = cmp.Or(options.Retention, time.Hour)
	options.DrainSilence = cmp.Or(options.DrainSilence, 100*time.Millisecond)
	options.DrainLimit = cmp.Or(options.DrainLimit, 3*time.Second)
	if options.Spawn == nil {
		options.Spawn = (*Child).Fork
	}
	return &Engine{
		options:  options,
		env:      newEnvironment(options.Env, options.Secret, options.DirOwner, options.Journal),
		store:    store{budget: options.Budget},
		registry: registry{maxRunning: options.MaxRunning, retention: options.Retention},
		markBase: (rand.Uint64N(1<<30) + 1) << markCounterBits,
	}
}

// openNull opens the null device once for the life of the program.
var openNull = sync.OnceValues(func() (*os.File, error) { return os.OpenFile(os.DevNull, os.O_RDWR, 0) })

// Env returns the environment that children inherit.
func (e *Engine) Env() *Environment { return e.env }

// Start starts a command. If spec.ID is known it starts nothing and returns that command.
func (e *Engine) Start(spec Spec) (*Process, error) {
	if len(spec.Argv) == 0 || spec.Argv[0] == "" {
		return nil, contract.ErrProcessInvalid.Errorf("the command names no program")
	}
	p := &Process{engine: e, spec: spec, started: make(chan struct{}), done: make(chan struct{})}
	known, err := e.registry.reserve(p)
	if err != nil {
		return nil, err
	}
	if known != nil {
		<-known.started
		if known.startErr != nil {
			return nil, known.startErr
		}
		return known, nil
	}
	p.recordStart()
	if p.startErr = p.start(); p.startErr != nil {
		p.recordFailedStart()
		e.registry.forget(p)
		close(p.started)
		return nil, p.startErr
	}
	close(p.started)
	return p, nil
}

// Run starts a command and gives all of its output to sink, whose slowness slows
// the command. The data is only valid during the call. If ctx ends or sink fails,
// the command is killed and Run returns that error beside the exit status.
func (e *Engine) Run(ctx context.Context, spec Spec, sink func(Stream, []byte) error) (Exit, error) {
	spec.Owned = true
	p, err := e.Start(spec)
	if err != nil {
		return Exit{}, err
	}
	defer p.Forget()
	reader := p.Claim()
	defer reader.Close()
	for {
		chunk, err := reader.Next(ctx)
		if errors.Is(err, io.EOF) {
			return p.exit, nil
		}
		if err == nil {
			err = sink(chunk.Stream, chunk.Data)
		}
		if err != nil {
			reader.Close()
			p.Kill(Killed)
			<-p.done
			return p.exit, err
		}
	}
}

// Close kills every command, and the daemons that finished ones left behind.
// Nothing can be started afterwards.
func (e *Engine) Close() {
	running := e.registry.close()
	tree := family{lowest: e.markBase, highest: e.markBase + 1<<markCounterBits - 1, sessions: map[int]bool{}}
	for _, p := range running {
		if <-p.started; p.startErr != nil {
			continue
		}
		p.life.Lock()
		defer p.life.Unlock()
		if !p.reaped {
			p.reason = cmp.Or(p.reason, Killed)
			tree.sessions[p.pid] = true
		}
		p.Detach()
	}
	if e.registry.everStarted() {
		tree.kill()
	}
}
