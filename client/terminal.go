package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
)

const maxTerminalSide = 1000

// TerminalOptions describe a terminal. The zero value is a shell at 80 by 24.
type TerminalOptions struct {
	Cols, Rows int
	// Args is the program and its arguments. Empty means an interactive shell.
	Args []string
	// Dir, Env and User are as in [Cmd].
	Dir  string
	Env  []string
	User string
}

// Terminal is a program on a pseudo-terminal. Read gives what it shows, and
// ends with io.EOF when it exits; Write types. Both go on after a cut connection.
type Terminal struct {
	cmd    *Cmd
	screen io.ReadCloser
}

// Terminal opens a terminal. When ctx ends, so does everything that runs in it.
func (s *Sandbox) Terminal(ctx context.Context, options TerminalOptions) (*Terminal, error) {
	size, err := terminalSize(cmp.Or(options.Cols, 80), cmp.Or(options.Rows, 24))
	if err != nil {
		return nil, err
	}
	usual := []string{"TERM=xterm-256color"}
	// Our server sets LANG itself, unless the image has. If it cannot be asked, the start says why.
	if ours, _ := s.envd.Ours(ctx); !ours {
		usual = append(usual, "LANG=C.UTF-8")
	}
	var t *Terminal
	prepare := func(program string, args ...string) *Cmd {
		cmd := s.Command(ctx, program, args...)
		cmd.Dir, cmd.User = options.Dir, options.User
		cmd.Env = append(usual, options.Env...)
		t = newTerminal(cmd, size)
		return cmd
	}
	if len(options.Args) > 0 {
		err = prepare(options.Args[0], options.Args[1:]...).Start()
	} else {
		_, err = s.startShell(func(shell string) *Cmd { return prepare(shell, "-i") })
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

// AttachTerminal comes back to a terminal by its [Terminal.ID], and replays
// what it showed from an offset, or from the oldest byte that is retained.
// Ending ctx lets go of it again.
func (s *Sandbox) AttachTerminal(ctx context.Context, id string, offset int64) (*Terminal, error) {
	t := newTerminal(s.Attach(ctx, id, offset), &envdv1.PTY{})
	if err := t.cmd.Start(); err != nil {
		return nil, err
	}
	return t, nil
}

func newTerminal(cmd *Cmd, size *envdv1.PTY) *Terminal {
	cmd.terminal = size
	screen, _ := cmd.StdoutPipe() // cmd is new
	return &Terminal{cmd, screen}
}

func terminalSize(cols, rows int) (*envdv1.PTY, error) {
	if min(cols, rows) < 1 || max(cols, rows) > maxTerminalSide {
		return nil, contract.ErrInvalidArgument.Errorf("a terminal has 1 to %d columns and rows, not %d by %d", maxTerminalSide, cols, rows)
	}
	return &envdv1.PTY{Size: &envdv1.PTY_Size{Cols: uint32(cols), Rows: uint32(rows)}}, nil
}

// ID names the terminal for [Sandbox.AttachTerminal].
func (t *Terminal) ID() string { return t.cmd.ID() }

// Offset is how much of the terminal's output has arrived. After Detach, read
// to the end before going on from there.
func (t *Terminal) Offset() int64 { return t.cmd.Offset() }

// Read reads what the terminal shows.
func (t *Terminal) Read(p []byte) (int, error) { return t.screen.Read(p) }

// Write types into the terminal.
func (t *Terminal) Write(p []byte) (int, error) { return input{t.cmd}.Write(p) }

// Resize changes the terminal's size, and tells the program.
func (t *Terminal) Resize(cols, rows int) error {
	size, err := terminalSize(cols, rows)
	if err != nil {
		return err
	}
	return t.cmd.remote.Resize(t.cmd.life, size)
}

// Wait returns when the program has exited, as [Cmd.Wait] does. Something must read the terminal meanwhile.
func (t *Terminal) Wait() error { return t.cmd.Wait() }

// Detach lets go of the terminal and leaves it running.
func (t *Terminal) Detach() error { return t.cmd.Detach() }

// Close ends everything that runs in the terminal, unless it was detached or has exited.
func (t *Terminal) Close() error {
	select {
	case <-t.cmd.done:
		return nil
	default:
	}
	t.cmd.releasePipes()
	if err := t.cmd.Signal(os.Kill); err != nil && !errors.Is(err, contract.ErrProcessNotFound) {
		return err
	}
	<-t.cmd.done
	return nil
}
