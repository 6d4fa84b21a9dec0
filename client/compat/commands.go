package compat

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
)

const maxOutput = 256 << 20

// Commands runs shell lines.
type Commands struct{ sandbox *client.Sandbox }

// CommandOpts adjust a command.
type CommandOpts struct {
	Cwd, User string
	Envs      map[string]string
	// Timeout is 60 seconds by default, in the background too.
	Timeout time.Duration
	// Stdin keeps the input open for [CommandHandle.SendStdin].
	Stdin              bool
	OnStdout, OnStderr func(string)
}

// CommandResult is a finished command. Each stream may be 256 MiB long.
type CommandResult struct {
	Stdout, Stderr string
	ExitCode       int
}

// CommandExitError is a command whose status is not 0.
type CommandExitError struct{ CommandResult }

// Error reads like "exit status 3".
func (e *CommandExitError) Error() string { return fmt.Sprintf("exit status %d", e.ExitCode) }

// Run runs a line in a login bash, and waits for it.
func (c Commands) Run(ctx context.Context, line string, opts CommandOpts) (CommandResult, error) {
	handle, err := c.Start(ctx, line, opts)
	if err != nil {
		return CommandResult{}, err
	}
	return handle.Wait()
}

// Start is Run with E2B's background option.
func (c Commands) Start(ctx context.Context, line string, opts CommandOpts) (*CommandHandle, error) {
	ctx, cancel := limit(ctx, opts.Timeout)
	cmd := c.sandbox.Command(ctx, "/bin/bash", "-l", "-c", line)
	h := &CommandHandle{cmd: cmd, cancel: cancel, stdout: textWriter{on: opts.OnStdout}, stderr: textWriter{on: opts.OnStderr}}
	h.stdout.all, h.stderr.all = new(strings.Builder), new(strings.Builder)
	cmd.Dir, cmd.User, cmd.Env, cmd.Stdout, cmd.Stderr = opts.Cwd, opts.User, entries(opts.Envs), &h.stdout, &h.stderr
	if opts.Stdin {
		h.stdin, _ = cmd.StdinPipe() // cmd is new
	}
	if err := cmd.Start(); err != nil {
		cancel()
		return nil, err
	}
	return h, nil
}

// CommandHandle is a command in the background.
type CommandHandle struct {
	cmd            *client.Cmd
	cancel         context.CancelFunc
	stdin          io.WriteCloser
	stdout, stderr textWriter
}

// ID names the command for [client.Sandbox.Attach].
func (h *CommandHandle) ID() string { return h.cmd.ID() }

// Wait returns the result, and with it a [*CommandExitError] if the status is not 0.
func (h *CommandHandle) Wait() (CommandResult, error) {
	defer h.cancel()
	err := h.cmd.Wait()
	h.stdout.flush()
	h.stderr.flush()
	result := CommandResult{Stdout: h.stdout.all.String(), Stderr: h.stderr.all.String()}
	if exit, ok := errors.AsType[*client.ExitError](err); ok {
		result.ExitCode = exit.Code
		return result, &CommandExitError{result}
	}
	return result, err
}

// SendStdin gives input to a command that was started with Stdin.
func (h *CommandHandle) SendStdin(data string) error {
	if h.stdin == nil {
		return contract.ErrConflict.Errorf("the command has no input").Suggest("Start it with Stdin set.")
	}
	_, err := io.WriteString(h.stdin, data)
	return err
}

// CloseStdin ends the command's input.
func (h *CommandHandle) CloseStdin() error {
	if h.stdin == nil {
		return nil
	}
	return h.stdin.Close()
}

// Kill ends the command and all that it started.
func (h *CommandHandle) Kill() error { return h.cmd.Signal(os.Kill) }

// Disconnect leaves the command running, free of its timeout.
func (h *CommandHandle) Disconnect() error {
	defer h.cancel()
	return h.cmd.Detach()
}

// textWriter hands output to a callback without splitting a character.
type textWriter struct {
	on      func(string)
	all     *strings.Builder
	partial []byte
}

func (w *textWriter) Write(p []byte) (int, error) {
	if w.all != nil {
		if w.all.Len()+len(p) > maxOutput {
			return 0, contract.ErrFileSizeLimit.Errorf("the output is longer than 256 MiB").Suggest("Stream it with Native.Command.")
		}
		w.all.Write(p)
	}
	if w.on == nil {
		return len(p), nil
	}
	text := append(w.partial, p...)
	whole := len(text)
	for i := len(text) - 1; i >= max(0, len(text)-utf8.UTFMax); i-- {
		if utf8.RuneStart(text[i]) {
			if !utf8.FullRune(text[i:]) {
				whole = i
			}
			break
		}
	}
	if whole > 0 {
		w.on(string(text[:whole]))
	}
	w.partial = text[whole:]
	return len(p), nil
}

func (w *textWriter) flush() {
	if len(w.partial) > 0 {
		w.on(string(w.partial))
		w.partial = nil
	}
}
