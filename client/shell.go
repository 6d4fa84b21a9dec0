package client

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/agent-sandbox-go/abx/contract"
)

// Result is how a shell line went.
type Result struct {
	Stdout, Stderr []byte
	// ExitCode and Reason are as in [ExitError].
	ExitCode int
	Reason   string
	// StdoutOmitted and StderrOmitted count the bytes that the output limit left
	// out. They were at the middle of what remains.
	StdoutOmitted, StderrOmitted int64
	// StillWriting says that a process which the line left behind was still writing when the
	// sandbox stopped collecting output. See [Cmd.StillWriting].
	StillWriting bool
}

// Truncated reports whether the output limit left anything out.
func (r Result) Truncated() bool { return r.StdoutOmitted+r.StderrOmitted > 0 }

// ShellOption adjusts [Sandbox.Shell], [Sandbox.NewShell] or [Shell.Run].
type ShellOption func(*shellOptions)

type shellOptions struct {
	dir, user string
	env       []string
	stdin     io.Reader
	limit     int
}

func (o shellOptions) with(options []ShellOption) shellOptions {
	o.env = slices.Clip(o.env)
	for _, option := range options {
		option(&o)
	}
	return o
}

// WithDir runs the line in a directory other than the work directory.
func WithDir(dir string) ShellOption { return func(o *shellOptions) { o.dir = dir } }

// WithUser runs the line as another user, such as "root".
func WithUser(user string) ShellOption { return func(o *shellOptions) { o.user = user } }

// WithEnv lays NAME=value entries over the sandbox's variables.
func WithEnv(entries ...string) ShellOption {
	return func(o *shellOptions) { o.env = append(o.env, entries...) }
}

// WithStdin gives the line input. By default it has none.
func WithStdin(stdin io.Reader) ShellOption { return func(o *shellOptions) { o.stdin = stdin } }

// WithOutputLimit keeps only the start and the end of each stream, this many
// bytes together. The command runs on. The default is 256 MiB.
func WithOutputLimit(bytes int) ShellOption { return func(o *shellOptions) { o.limit = max(bytes, 0) } }

// Shell runs a line with bash, or with sh where there is no bash. A status
// other than 0 is a result, not an error. With an error, such as [ErrTimeout],
// the result holds the output so far and the ExitCode -1.
func (s *Sandbox) Shell(ctx context.Context, line string, options ...ShellOption) (_ Result, err error) {
	ctx, observed := s.observe(ctx, "Shell")
	defer observed.end(&err)
	o := shellOptions{limit: maxCapture}.with(options)
	stdout, stderr := &headTail{limit: o.limit}, &headTail{limit: o.limit}
	cmd, err := s.startShell(func(shell string) *Cmd {
		cmd := s.Command(ctx, shell, "-c", line)
		cmd.Dir, cmd.User, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = o.dir, o.user, o.env, o.stdin, stdout, stderr
		return cmd
	})
	if err == nil {
		err = cmd.Wait()
	}
	return shellResult(cmd, stdout, stderr, err)
}

// shellResult describes a line whose command ended with err.
func shellResult(cmd *Cmd, stdout, stderr *headTail, err error) (Result, error) {
	result := Result{Stdout: stdout.bytes(), Stderr: stderr.bytes(), StdoutOmitted: stdout.omitted(), StderrOmitted: stderr.omitted()}
	result.StillWriting = cmd.StillWriting()
	if exit, ok := errors.AsType[*ExitError](err); ok && !errors.Is(err, contract.ErrOutputDropped) {
		result.ExitCode, result.Reason = exit.Code, exit.Reason
		return result, nil
	}
	if err != nil {
		result.ExitCode = -1
	}
	return result, err
}

// startShell starts the command that prepare makes for the sandbox's shell.
func (s *Sandbox) startShell(prepare func(shell string) *Cmd) (*Cmd, error) {
	if !s.noBash.Load() {
		cmd := prepare("/bin/bash")
		if err := cmd.Start(); !errors.Is(err, contract.ErrProgramNotFound) {
			return cmd, err
		}
		s.noBash.Store(true)
	}
	cmd := prepare("/bin/sh")
	return cmd, cmd.Start()
}
