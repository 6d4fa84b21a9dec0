package client_test

import (
	"bufio"
	"io"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
)

// await reads a terminal up to the first line that ends in want.
func await(t *testing.T, screen *bufio.Reader, want string) {
	t.Helper()
	for seen := ""; ; {
		line, err := screen.ReadString('\n')
		if seen += line; strings.HasSuffix(strings.TrimSpace(line), want) {
			return
		} else if err != nil {
			t.Fatalf("%v before %q:\n%s", err, want, seen)
		}
	}
}

func TestTerminal(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	term := must(sb.Terminal(t.Context(), client.TerminalOptions{Cols: 100, Rows: 30}))
	screen := bufio.NewReader(term)
	run := func(line, want string) {
		must(io.WriteString(term, line+"\n"))
		await(t, screen, want)
	}
	run("locale charmap", "UTF-8")
	run("stty size", "30 100")
	run("echo $((6 * 7))waits; read line; stty size", "42waits") // At a prompt, bash can undo a resize.
	check(t, term.Resize(120, 40))
	run("", "40 120")
	run(`head -c 4095 /dev/zero | tr '\0' a; printf '\342\234\223\n'`, strings.Repeat("a", 4095)+"✓")
	expectError(t, term.Resize(0, 1), client.ErrInvalidArgument)

	check(t, term.Detach())
	check(t, term.Close())
	term = must(sb.AttachTerminal(t.Context(), term.ID(), 0))
	screen = bufio.NewReader(term)
	await(t, screen, "40 120")
	must(io.WriteString(term, "exit 9\n"))
	must(io.ReadAll(screen))
	if exitCode(term.Wait()) != 9 {
		t.Errorf("ended with %v", term.Wait())
	}
}

func TestClosingATerminalEndsItsJobs(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	term := must(sb.Terminal(t.Context(), client.TerminalOptions{}))
	must(io.WriteString(term, "nohup sleep 300 & echo $((40+2))\n"))
	await(t, bufio.NewReader(term), "42")
	check(t, term.Close())
	if running(t, sb, "sleep 300")+running(t, sb, "nohup sleep 300") != 0 {
		t.Error("a job survived")
	}
}

func TestTerminalAcrossCuts(t *testing.T) {
	t.Parallel()
	sb, _, proxy := behindProxy(t, "")
	term := must(sb.Terminal(t.Context(), client.TerminalOptions{Args: []string{"sh", "-c", "stty -echo; echo ready; cat"}}))
	screen := bufio.NewReader(term)
	await(t, screen, "ready")
	cuts := cutAtRandom(proxy, 8)
	for line := range strings.Lines(numbers(200)) {
		must(io.WriteString(term, line))
		if got := must(screen.ReadString('\n')); strings.TrimSpace(got) != strings.TrimSpace(line) {
			t.Fatalf("got %q, want %q", got, line)
		}
	}
	if n := cuts(); n < 20 {
		t.Errorf("only %d cuts", n)
	}
}
