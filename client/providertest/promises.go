package providertest

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/agent-sandbox-go/abx/client"
)

func (s *suite) promiseChecks() []namedCheck {
	return []namedCheck{
		{"MemoryIsFlat", s.memoryIsFlat},
		{"OutputIsExact", s.outputIsExact},
		{"CommandOutlivesCuts", s.commandOutlivesCuts},
		{"CommandOutlivesItsStarter", s.commandOutlivesItsStarter},
		{"KillMeansKill", s.killMeansKill},
		{"WriteIsWholeOrAbsent", s.writeIsWholeOrAbsent},
	}
}

func (s *suite) outputIsExact(t *testing.T) {
	const odd = "\nx\n\n\r\ny\r\377\376\000"
	want := []byte(odd)
	for n := 1; n <= 100_000; n++ {
		want = fmt.Appendln(want, n)
	}
	for range 5 {
		result, err := s.shared.Shell(t.Context(), `printf '\nx\n\n\r\ny\r\377\376\000'; printf end >&2; seq 100000; exit 3`)
		if err != nil || !bytes.Equal(result.Stdout, want) || string(result.Stderr) != "end" || result.ExitCode != 3 {
			t.Fatalf("got %d bytes of %d, %q on stderr and status %d: %v", len(result.Stdout), len(want), result.Stderr, result.ExitCode, err)
		}
	}
}

func (s *suite) commandOutlivesCuts(t *testing.T) {
	s.needOurServer(t)
	connections := &cutter{Provider: s.provider}
	c, err := client.New(client.Options{Provider: connections})
	check(t, err)
	sb, err := c.Connect(t.Context(), s.shared.ID())
	check(t, err)
	defer sb.Close()
	cmd := sb.Command(t.Context(), "sh", "-c", `echo run >> /tmp/runs; while read n; do echo $n; done; exit 7`)
	input, err := cmd.StdinPipe()
	check(t, err)
	output, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	lines, cuts := bufio.NewReader(output), 0
	for n := range 24 {
		_, err := fmt.Fprintln(input, n)
		check(t, err)
		if n%4 == 0 {
			cuts += connections.cut()
		}
		if line, err := lines.ReadString('\n'); line != fmt.Sprintln(n) {
			t.Fatalf("line %d is %q: %v", n, line, err)
		}
	}
	check(t, input.Close())
	rest, err := io.ReadAll(lines)
	check(t, err)
	expect(t, "further output", string(rest), "")
	expect(t, "the status", exitCode(cmd.Wait()), 7)
	expect(t, "runs", sh(t, sb, "cat /tmp/runs"), "run")
	expect(t, "anything was cut", cuts > 0, true)
}

func (s *suite) commandOutlivesItsStarter(t *testing.T) {
	s.needOurServer(t)
	sb, err := s.client.Connect(t.Context(), s.shared.ID())
	check(t, err)
	cmd := sb.Command(t.Context(), "sh", "-c", "echo early; until [ -e /tmp/attached ]; do sleep 0.05; done; echo late; exit 7")
	check(t, cmd.Start())
	check(t, sb.Close())
	expect(t, "output and status in a new process", s.send(t, errand{Sandbox: sb.ID(), Command: cmd.ID()}), "early\nlate\n7")
}

// sleeper is a command line that adds its pid to a list, and stays.
func sleeper(list string) string {
	return "/bin/sh -c 'echo $$ >> /tmp/" + list + "; exec sleep 3000'"
}

// sleepers counts the live processes on a list.
func sleepers(t *testing.T, sb *client.Sandbox, list string) int {
	t.Helper()
	return strings.Count(sh(t, sb, `for pid in $(cat /tmp/`+list+`); do grep '^State:.[^ZX]' /proc/$pid/status; done; true`), "State:")
}

func (s *suite) killMeansKill(t *testing.T) {
	s.needOurServer(t)
	sb := s.shared
	sh(t, sb, sleeper("daemons")+" &")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cmd := sb.Command(ctx, "sh", "-c", fmt.Sprintf("%[1]s & setsid %[1]s & (env -i setsid %[1]s &); wait", sleeper("doomed")))
	check(t, cmd.Start())
	eventually(t, "the processes start", func() bool { return sleepers(t, sb, "doomed") == 3 && sleepers(t, sb, "daemons") == 1 })
	cancel()
	expectError(t, "the cancelled command", cmd.Wait(), client.ErrCanceled)
	expect(t, "survivors", sleepers(t, sb, "doomed"), 0)
	expect(t, "daemons of a finished command", sleepers(t, sb, "daemons"), 1)
}

func (s *suite) writeIsWholeOrAbsent(t *testing.T) {
	s.needOurServer(t)
	sb := s.shared
	sh(t, sb, "mkdir /tmp/whole && cd /tmp/whole && echo old > file && chmod 750 file && ln -s file link")
	state := func() string {
		return sh(t, sb, "cd /tmp/whole && echo $(ls -A) $(stat -c %a file) $(readlink link) $(head -c 9 file)")
	}
	broken := io.MultiReader(noise(4<<20), iotest.ErrReader(errors.New("the source broke")))
	if sb.Files().Write(t.Context(), "/tmp/whole/link", broken) == nil {
		t.Error("an interrupted write ended well")
	}
	eventually(t, "an interrupted write leaves only the old file", func() bool { return state() == "file link 750 file old" })
	check(t, sb.Files().Write(t.Context(), "/tmp/whole/link", strings.NewReader("new")))
	expect(t, "names, mode, link and content", state(), "file link 750 file new")
}

func (s *suite) memoryIsFlat(t *testing.T) {
	s.needOurServer(t)
	const size = 96 << 20
	sb := s.create(t, client.Spec{})
	peak := func() int64 {
		kib, err := strconv.ParseInt(sh(t, sb, `set -- $(grep VmHWM /proc/$PPID/status); echo $2`), 10, 64)
		check(t, err)
		return kib << 10
	}
	before := peak()
	check(t, sb.Files().Write(t.Context(), "/tmp/large", noise(size)))
	file, err := sb.Files().Open(t.Context(), "/tmp/large")
	check(t, err)
	defer file.Close()
	var read, printed counter
	_, err = io.Copy(&read, file)
	check(t, err)
	cmd := sb.Command(t.Context(), "cat", "/tmp/large")
	cmd.Stdout = &printed
	check(t, cmd.Run())
	expect(t, "bytes read and printed", [2]counter{read, printed}, [2]counter{size, size})
	if grown := peak() - before; grown > size*2/3 {
		t.Errorf("moving %d MiB made the server grow by %d MiB", size>>20, grown>>20)
	}
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}
