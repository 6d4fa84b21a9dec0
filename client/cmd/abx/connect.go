package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
)

// detachKey is Ctrl-].
const detachKey = 0x1d

// resetScreen undoes what a full-screen program sets: the alternate screen, a hidden cursor,
// mouse and focus reports, special keys and colours. It enters the alternate screen
// first, because leaving it when it is not in use would move the cursor.
const resetScreen = "\x1b[?1049h\x1b[r\x1b[?1049l\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2004l\x1b[?1l\x1b>\x1b[m"

func (a *app) connectCommand() *cobra.Command {
	var (
		options client.TerminalOptions
		env     = variables{pairs{}}
		attach  string
	)
	command := &cobra.Command{
		Use:   "connect ID [-- CMD...]",
		Short: "Open a terminal in a sandbox. Ctrl-] leaves it running",
		Args:  cobra.MinimumNArgs(1),
	}
	command.Flags().StringVar(&options.Dir, "cwd", "", "the directory to start in")
	command.Flags().StringVar(&options.User, "user", "", "the user to run as")
	command.Flags().VarP(env, "env", "e", envUsage)
	command.Flags().StringVar(&attach, "attach", "", "come back to the `terminal` with this id")

	return a.onSandbox(command, func(ctx context.Context, sb *client.Sandbox, args []string) error {
		keyboard, hasKeyboard := terminalOf(a.stdin)
		screen, hasScreen := terminalOf(a.stdout)
		if !hasKeyboard || !hasScreen {
			return contract.ErrInvalidArgument.Errorf("abx connect needs a terminal").Suggest("Use `abx exec` in scripts.")
		}
		options.Cols, options.Rows, _ = term.GetSize(screen) // an unknown size is the default one
		options.Args, options.Env = args, env.entries()
		open := func() (*client.Terminal, error) { return sb.Terminal(ctx, options) }
		if attach != "" {
			open = func() (*client.Terminal, error) { return sb.AttachTerminal(ctx, attach, 0) }
		}
		terminal, err := open()
		if err != nil {
			return err
		}
		detached, err := a.relay(ctx, terminal, keyboard, screen)
		if err != nil {
			return err
		}
		if detached {
			a.note("\nThe terminal runs on. Come back with: abx connect %s --attach %s", sb.ID(), terminal.ID())
			return nil
		}
		status, err := a.statusOf(terminal.Wait())
		if err != nil {
			return err
		}
		return exitStatus(status)
	})
}

// relay joins the user's terminal to the sandbox's until that ends, or the user leaves it.
func (a *app) relay(ctx context.Context, terminal *client.Terminal, keyboard, screen int) (detached bool, err error) {
	state, err := term.MakeRaw(keyboard)
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, term.Restore(keyboard, state)) }()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go onResize(ctx, func() {
		if cols, rows, err := term.GetSize(screen); err == nil {
			_ = terminal.Resize(cols, rows) // a terminal that is gone shows in its output
		}
	})
	left := make(chan struct{})
	leaveErr := make(chan error, 1)
	go func() {
		if typeKeys(terminal, a.stdin) {
			close(left)
			leaveErr <- terminal.Detach()
		}
	}()

	_, cut := io.Copy(a.stdout, terminal)
	if errors.As(cut, new(*os.PathError)) {
		return false, errors.Join(cut, terminal.Close()) // the user's screen is gone; Wait has any other error
	}
	select {
	case <-left:
		detached, err = true, <-leaveErr
	default:
	}
	if detached || cut != nil {
		_, _ = io.WriteString(a.stdout, resetScreen) // the program had no chance to
	}
	return detached, err
}

// typeKeys passes keys on, and reports whether it stopped at the detach key.
func typeKeys(terminal io.Writer, keyboard io.Reader) bool {
	keys := make([]byte, 32<<10)
	for {
		n, readErr := keyboard.Read(keys)
		typed, _, leave := bytes.Cut(keys[:n], []byte{detachKey})
		if _, err := terminal.Write(typed); leave || err != nil || readErr != nil {
			return leave
		}
	}
}
