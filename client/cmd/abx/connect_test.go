//go:build linux

package main

import (
	"bytes"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/creack/pty"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// screen is abx on a real pseudo-terminal.
type screen struct {
	*testing.T
	program *exec.Cmd
	tty     *os.File
	unread  []byte
}

func onTerminal(t *testing.T, args ...string) *screen {
	program := exec.CommandContext(t.Context(), os.Args[0], args...)
	program.Env = append(os.Environ(), asProgram+"=1")
	tty, err := pty.StartWithSize(program, &pty.Winsize{Rows: 30, Cols: 100})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tty.Close() })
	return &screen{T: t, program: program, tty: tty}
}

func (s *screen) press(keys string) {
	if _, err := s.tty.WriteString(keys); err != nil {
		s.Fatal(err)
	}
}

// await reads up to a pattern, and returns its last group.
func (s *screen) await(pattern string) string {
	s.Helper()
	for chunk := make([]byte, 4096); ; {
		if match := regexp.MustCompile(pattern).FindSubmatch(s.unread); match != nil {
			_, s.unread, _ = bytes.Cut(s.unread, match[0])
			return string(match[len(match)-1])
		}
		n, err := s.tty.Read(chunk)
		if s.unread = append(s.unread, chunk[:n]...); err != nil {
			s.Fatalf("%v before %s: %q", err, pattern, s.unread)
		}
	}
}

const cursesProgram = `
import curses
def main(window):
    window.timeout(100)  # curses misses a signal that comes just before it blocks
    while True:
        window.clear()
        window.addstr(0, 0, "size:%dx%d" % window.getmaxyx())
        window.getch()
try:
    curses.wrapper(main)
except KeyboardInterrupt:
    print("interrupted")
`

func TestConnectRunsAFullScreenProgram(t *testing.T) {
	testbed.Need(t, "/usr/bin/python3")
	t.Parallel()
	id := newSandbox(t)
	abxWithInput(t, cursesProgram, "upload", id, "-", "full.py")
	s := onTerminal(t, "connect", id)
	s.press("/usr/bin/python3 full.py\r")
	s.await("\x1b\\[\\?1049h") // the alternate screen
	s.await("size:30x100")
	if err := pty.Setsize(s.tty, &pty.Winsize{Rows: 40, Cols: 120}); err != nil {
		t.Fatal(err)
	}
	s.await("size:40x120")
	s.press("\x03")
	s.await("interrupted")
	s.press("exit 3\r")
	if _ = s.program.Wait(); s.program.ProcessState.ExitCode() != 3 {
		t.Errorf("ended with %v", s.program.ProcessState)
	}
}

func TestConnectDetachesAndComesBack(t *testing.T) {
	t.Parallel()
	id := newSandbox(t)
	s := onTerminal(t, "connect", id)
	s.press("kept=$((6*7)); echo set-$kept\r")
	s.await("set-42")
	s.press("\x1d")
	s.await("\x1b\\[\\?1049l") // out of a full-screen program's screen
	terminal := s.await(`--attach (\w+)\s`)
	if err := s.program.Wait(); err != nil {
		t.Fatal(err)
	}
	s = onTerminal(t, "connect", id, "--attach", terminal)
	s.await("set-42")
	s.press("exit $kept\r")
	if _ = s.program.Wait(); s.program.ProcessState.ExitCode() != 42 {
		t.Errorf("ended with %v", s.program.ProcessState)
	}
}

func TestProgressOnATerminal(t *testing.T) {
	t.Parallel()
	s := onTerminal(t, "upload", newSandbox(t), os.Args[0], "copy")
	s.await(`Uploading \[[= ]+\] .* of [0-9.]+ MiB`)
	if err := s.program.Wait(); err != nil {
		t.Fatal(err)
	}
}

func TestExecEndsQuietlyWhenItsReaderLeaves(t *testing.T) {
	t.Parallel()
	program := exec.CommandContext(t.Context(), os.Args[0], "exec", newSandbox(t), "--", "yes")
	var stderr bytes.Buffer
	program.Env, program.Stderr = append(os.Environ(), asProgram+"=1"), &stderr
	out, err := program.StdoutPipe()
	orFail(0, err)
	orFail(0, program.Start())
	orFail(0, out.Close())
	if _ = program.Wait(); program.ProcessState.ExitCode() != exitBrokenPipe || stderr.Len() > 0 {
		t.Errorf("%v: %s", program.ProcessState, &stderr)
	}
}
