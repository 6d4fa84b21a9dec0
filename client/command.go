package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/envd"
	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
)

// killGrace bounds the wait for a sandbox to confirm a kill once a context has ended.
const killGrace = 10 * time.Second

var errDetached = errors.New("detached")

// Cmd is a command in a sandbox, shaped like exec.Cmd. Set its fields before
// starting it, and start it once.
//
// If the connection is cut, the command runs on and Cmd takes up its input and
// output where they stopped.
type Cmd struct {
	// Args holds the program and its arguments. No shell reads them.
	Args []string
	// Dir is where it runs. Empty means the sandbox's work directory.
	Dir string
	// Env holds NAME=value entries, which are laid over the sandbox's variables.
	Env []string
	// User runs it. Empty means the sandbox's user.
	User string

	// Stdin is its input. Nil means none: the command reads the end at once.
	// Wait does not wait for a Read that blocks after the command has ended.
	Stdin io.Reader
	// Stdout and Stderr receive its output, one Write at a time. Nil discards.
	// If they are the same writer, the order between them is exact. A slow
	// writer slows the command, and one that fails ends it.
	Stdout, Stderr io.Writer

	sandbox  *Sandbox
	ctx      context.Context
	attachID string
	attachAt int64
	terminal *envdv1.PTY

	outputPipes []*pipe
	inputPipe   bool

	begun    bool
	observed *observation
	// started is closed when remote or startErr is set.
	started  chan struct{}
	remote   *envd.Command
	startErr error
	// life is the context of the streams. It outlasts ctx by the time that a kill takes.
	life    context.Context
	endLife context.CancelCauseFunc
	// abort kills the command, and disarm keeps ctx from doing so.
	abort  context.CancelCauseFunc
	disarm func() bool

	exited       atomic.Bool
	stillWriting atomic.Bool
	fed          chan struct{}
	done         chan struct{}
	waitErr      error
}

// Command prepares a command. When ctx ends, so does every process that the
// command started, and Wait returns [ErrTimeout] or [ErrCanceled]. The sandbox is
// told of the deadline of ctx, and keeps it even if this program has gone by then.
func (s *Sandbox) Command(ctx context.Context, name string, args ...string) *Cmd {
	cmd := s.newCmd(ctx)
	cmd.Args = append([]string{name}, args...)
	return cmd
}

func (s *Sandbox) newCmd(ctx context.Context) *Cmd {
	return &Cmd{sandbox: s, ctx: ctx, started: make(chan struct{}), done: make(chan struct{})}
}

// Run starts the command and waits for it.
func (c *Cmd) Run() error {
	if err := c.Start(); err != nil {
		return err
	}
	return c.Wait()
}

// Start returns once the command runs. A program that cannot start is an error
// here, such as [ErrProgramNotFound].
func (c *Cmd) Start() error { return c.start(false) }

func (c *Cmd) start(detached bool) error {
	if c.begun {
		return misuse("the command was started already")
	}
	c.begun = true
	c.observe()
	c.life, c.endLife = context.WithCancelCause(context.WithoutCancel(c.ctx))
	wanted, abort := context.WithCancelCause(c.ctx)
	c.abort, c.disarm = abort, context.AfterFunc(wanted, func() { c.stop(wanted) })

	if c.ctx.Err() != nil {
		c.startErr = transport.ContextError(c.ctx)
	} else {
		c.remote, c.startErr = c.open(detached)
	}
	if c.startErr != nil && c.ctx.Err() != nil {
		c.startErr = transport.ContextError(c.ctx)
	}
	close(c.started)
	if c.startErr != nil {
		c.finish(c.startErr)
		return c.startErr
	}
	if c.observed.note(slog.String("command_id", c.remote.ID)); detached {
		c.observed.end(new(error))
		c.observed = nil
	}
	if c.Stdin != nil {
		c.fed = make(chan struct{})
		go c.feed()
	}
	if !detached {
		c.sandbox.followed.Store(c.remote, nil)
		go func() { c.finish(c.follow(wanted)) }()
	}
	return nil
}

// observe makes one call of the command's whole life, or of its start if it is detached.
func (c *Cmd) observe() {
	call := "Command"
	switch {
	case c.attachID != "":
		call = "Attach"
	case c.terminal != nil:
		call = "Terminal"
	}
	if c.ctx, c.observed = c.sandbox.observe(c.ctx, call); len(c.Args) > 0 {
		c.observed.note(slog.String("program", c.Args[0]))
	}
}

func (c *Cmd) open(detached bool) (*envd.Command, error) {
	if c.attachID != "" {
		return c.sandbox.envd.Attach(c.life, c.attachID, uint64(max(c.attachAt, 0)), c.terminal != nil)
	}
	if len(c.Args) == 0 || c.Args[0] == "" {
		return nil, contract.ErrProcessInvalid.Errorf("the command names no program")
	}
	env, err := envMap(c.Env)
	if err != nil {
		return nil, err
	}
	process := &envdv1.ProcessConfig{Cmd: c.Args[0], Args: c.Args[1:], Envs: env}
	if c.Dir != "" {
		process.Cwd = &c.Dir
	}
	deadline, _ := c.ctx.Deadline()
	return c.sandbox.envd.Start(c.life, &envdv1.StartRequest{
		Process: process, Pty: c.terminal, Stdin: new(c.Stdin != nil || c.inputPipe),
		Detached: detached, MergeOutput: c.Stdout != nil && sameWriter(c.Stdout, c.Stderr),
	}, c.User, deadline)
}

func sameWriter(a, b io.Writer) bool {
	defer func() { _ = recover() }() // writers of a type that cannot be compared are not the same
	return a == b
}

// stop runs when the command is no longer wanted.
func (c *Cmd) stop(wanted context.Context) {
	if c.attachID != "" {
		c.endLife(transport.ContextError(wanted))
		c.releasePipes()
		return
	}
	giveUp := time.AfterFunc(killGrace, func() { c.endLife(transport.ContextError(wanted)) })
	defer giveUp.Stop()
	// A kill that overtook the start would find nothing.
	if <-c.started; c.remote != nil {
		c.releasePipes()
		c.kill()
		<-c.done
	}
}

// kill reports whether the sandbox confirmed that the command's whole tree is gone.
func (c *Cmd) kill() bool {
	err := c.sandbox.envd.Signal(c.life, c.remote.ID, envd.SIGKILL)
	return err == nil || errors.Is(err, contract.ErrProcessNotFound)
}

// discard is kill for a command that is no longer read. end is nil if its stream was left early.
func (c *Cmd) discard(end *envdv1.ProcessEvent_EndEvent) bool {
	gone := c.kill()
	if gone && end == nil {
		c.remote.Abandon(c.life)
	}
	return gone
}

func (c *Cmd) follow(wanted context.Context) error {
	defer c.sandbox.followed.Delete(c.remote)
	if len(c.outputPipes) > 0 {
		defer context.AfterFunc(c.sandbox.life, c.releasePipes)()
	}
	writers := [2]*watchedWriter{{writer: c.Stdout}, {writer: c.Stderr}}
	end, err := c.remote.Follow(c.life, writers[0], writers[1])
	c.exited.Store(end != nil)
	c.stillWriting.Store(end.GetStillWriting())
	settle(wanted)
	writeErr := cmp.Or(writers[0].err, writers[1].err)
	switch {
	case c.detached() && end == nil:
		return errDetached
	case wanted.Err() != nil && (end == nil || end.GetSignal() != 0 || !end.GetExited() || end.GetStillWriting()):
		// The end event tells only of the command's first process.
		return c.interrupted(wanted, c.attachID == "" && c.discard(end))
	case writeErr != nil:
		if c.attachID == "" {
			c.discard(end)
		}
		return writeErr
	case err != nil:
		return err
	}
	err = exitError(end)
	// What has scrolled off a terminal is not missed.
	if dropped := c.remote.Dropped(); dropped > 0 && c.terminal == nil {
		return errors.Join(err, contract.ErrOutputDropped.Errorf("%d bytes of output were no longer retained", dropped))
	}
	return err
}

// settle waits for a context whose deadline has passed to end. The sandbox keeps
// that deadline too, and its answer can come before the context's own timer has run.
func settle(ctx context.Context) {
	if deadline, limited := ctx.Deadline(); limited && !time.Now().Before(deadline) {
		<-ctx.Done()
	}
}

func (c *Cmd) interrupted(wanted context.Context, confirmed bool) error {
	if c.ctx.Err() == nil {
		return context.Cause(wanted) // Stdin failed
	}
	cause := contract.AsError(transport.ContextError(c.ctx))
	switch {
	case c.attachID != "":
		return cause
	case confirmed:
		return cause.Kind.Errorf("%s was killed: %w", c.Args[0], cause)
	}
	return cause.Kind.Errorf("%s was given up, and the sandbox did not confirm its end: %w", c.Args[0], cause)
}

type watchedWriter struct {
	writer io.Writer
	err    error
}

func (w *watchedWriter) Write(p []byte) (n int, err error) {
	if w.writer == nil {
		return len(p), nil
	}
	if n, w.err = w.writer.Write(p); w.err == nil && n < len(p) {
		w.err = io.ErrShortWrite
	}
	return n, w.err
}

func (c *Cmd) finish(err error) {
	c.disarm()
	c.abort(nil)
	c.endLife(nil)
	c.waitErr = err
	outcome := err
	// A pipe's reader must be able to tell output that is whole from output that broke off.
	if errors.Is(err, errDetached) {
		c.waitErr, err = misuse("the command was detached").Suggest("Follow it with Attach."), nil
		outcome = nil
	} else if errors.Is(err, contract.ErrExitStatus) && !errors.Is(err, contract.ErrOutputDropped) {
		err = nil
	}
	for _, p := range c.outputPipes {
		p.closeWrite(err)
	}
	c.observed.end(&outcome)
	close(c.done)
}

// Wait returns once the command has ended and all its output is written. It
// returns nil for status 0, and an [*ExitError] for any other. It may be called again.
func (c *Cmd) Wait() error {
	if !c.begun {
		return misuse("the command was not started")
	}
	<-c.done
	return c.waitErr
}

// StillWriting reports, after Wait, that the output is incomplete. Once a command has exited,
// the sandbox reads on until 100 ms pass in silence, for at most 3 s. A process that the
// command left behind was still writing at that limit. It lives on, and its later output is discarded.
func (c *Cmd) StillWriting() bool { return c.stillWriting.Load() }

// Output runs the command and returns its standard output, of 256 MiB at most.
// Unless Stderr is set, an [*ExitError] has the start and the end of standard error.
func (c *Cmd) Output() ([]byte, error) {
	if c.Stdout != nil {
		return nil, misuse("Stdout is set already")
	}
	var stdout boundedBuffer
	stderr := headTail{limit: exitErrorStderr}
	c.Stdout = &stdout
	if c.Stderr == nil {
		c.Stderr = &stderr
	}
	err := c.Run()
	if exit, ok := errors.AsType[*ExitError](err); ok {
		exit.Stderr = stderr.marked()
	}
	return stdout.bytes, err
}

// CombinedOutput runs the command and returns both its streams as it wrote
// them, of 256 MiB at most.
func (c *Cmd) CombinedOutput() ([]byte, error) {
	if c.Stdout != nil || c.Stderr != nil {
		return nil, misuse("Stdout or Stderr is set already")
	}
	var output boundedBuffer
	c.Stdout, c.Stderr = &output, &output
	err := c.Run()
	return output.bytes, err
}

func misuse(what string) *Error {
	return contract.ErrInvalidArgument.Errorf("%s", what).Suggest("Set a Cmd up, start it once, and then wait for it.")
}

func envMap(entries []string) (map[string]string, error) {
	env := make(map[string]string, len(entries))
	for _, entry := range entries {
		name, value, ok := strings.Cut(entry, "=")
		if !ok {
			return nil, contract.ErrEnvInvalid.Errorf("an entry of Env has no =").Suggest("Write each as NAME=value.")
		}
		env[name] = value
	}
	return env, nil
}
