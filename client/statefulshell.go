package client

import (
	"context"
	"crypto/rand"
	"io"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/agent-sandbox-go/abx/client/internal/shellstate"
	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/contract"
)

// Shell runs lines one after another, and keeps the directory, the variables and the umask from
// each to the next. With bash it also keeps functions, aliases, shopt options and the directory stack.
//
// Each line runs in a process of its own, so no line can break the shell for the next one. Options
// of "set", traps, open descriptors and the list of jobs last for one line: a background job runs
// on, and a later line finds it by its pid. A Shell holds nothing in the sandbox, and needs no closing.
//
// It is safe for concurrent use. Lines take turns.
type Shell struct {
	sandbox *Sandbox
	options shellOptions
	turn    chan struct{}
	state   atomic.Pointer[shellstate.State]
	status  int // of the last line; turn guards it
}

// NewShell returns a shell that keeps its state between lines. It is bash, or sh where there is no
// bash. [WithDir] and [WithEnv] say how it starts, and [WithUser] and [WithOutputLimit] apply to every
// line. Nothing runs until [Shell.Run], which also reports a bad option.
func (s *Sandbox) NewShell(options ...ShellOption) *Shell {
	shell := &Shell{sandbox: s, options: shellOptions{limit: maxCapture}.with(options), turn: make(chan struct{}, 1)}
	shell.state.Store(&shellstate.State{})
	return shell
}

// Dir returns the directory in which the last line left the shell, or "" before the first.
func (sh *Shell) Dir() string { return sh.state.Load().Dir }

// Run runs a line, which may be a whole script, and returns as [Sandbox.Shell] does. It takes the
// options [WithStdin] and [WithOutputLimit]. "exit" and a syntax error end the line, not the shell.
//
// When ctx ends, every process that this line started is killed, and none that an earlier line did.
// The state is then as it was before the line. So it is after any other error, and after a line that
// replaces or kills its shell, as "exec" does.
func (sh *Shell) Run(ctx context.Context, line string, options ...ShellOption) (_ Result, err error) {
	ctx, observed := sh.sandbox.observe(ctx, "Shell.Run")
	defer observed.end(&err)
	o := sh.options.with(options)
	if sh.options.stdin != nil || o.dir != sh.options.dir || o.user != sh.options.user || !slices.Equal(o.env, sh.options.env) {
		return Result{ExitCode: -1}, contract.ErrInvalidArgument.Errorf("an option was given to the wrong call").
			Suggest("Give WithDir, WithEnv and WithUser to NewShell, and WithStdin to Run.")
	}
	select {
	case sh.turn <- struct{}{}:
		defer func() { <-sh.turn }()
	case <-ctx.Done():
		return Result{ExitCode: -1}, transport.ContextError(ctx)
	}

	start := shellstate.Start{State: *sh.state.Load(), Marker: rand.Text(), Status: sh.status, Input: o.stdin != nil}
	stdout, stderr := &headTail{limit: o.limit}, &headTail{limit: o.limit}
	frames := shellstate.NewFilter(start.Marker, stderr)
	cmd, err := sh.sandbox.startShell(func(shell string) *Cmd {
		cmd := sh.sandbox.Command(ctx, shell, shellstate.Args(shell, line)...)
		cmd.User, cmd.Stdin, cmd.Stdout, cmd.Stderr = o.user, strings.NewReader(start.Encode(shell)), stdout, frames
		if start.Input {
			cmd.Stdin = io.MultiReader(cmd.Stdin, o.stdin)
		}
		if start.Script == "" {
			cmd.Dir, cmd.Env = o.dir, o.env
		}
		return cmd
	})
	if err == nil {
		err = cmd.Wait()
	}
	state, _ := frames.Finish() // stderr takes every write
	result, err := shellResult(cmd, stdout, stderr, err)
	if err == nil && frames.TooLarge() {
		result.ExitCode, err = -1, contract.ErrFileSizeLimit.Errorf("the line ran, but left more than %d MiB of variables and functions, so the shell is as it was before", shellstate.MaxBytes>>20).
			Suggest("Keep large values in files, or unset them before the line ends.")
	}
	if err == nil && state != nil {
		sh.state.Store(state)
	}
	sh.status = result.ExitCode & 0xff
	return result, err
}
