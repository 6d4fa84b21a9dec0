package client_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract"
)

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func numbers(n int) string {
	var lines strings.Builder
	for i := range n {
		fmt.Fprintln(&lines, i+1)
	}
	return lines.String()
}

func TestOutputIsExact(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	for line, want := range map[string][2]string{
		`printf '\nx\n\n\r\ny\r'`: {"\nx\n\n\r\ny\r"},
		`printf end`:              {"end"},
		`printf '\377\376\000'`:   {"\xff\xfe\x00"},
		`echo o; echo e >&2`:      {"o\n", "e\n"},
		`cat`:                     {},
	} {
		result := must(sb.Shell(t.Context(), line))
		if got := [2]string{string(result.Stdout), string(result.Stderr)}; got != want || result.ExitCode != 0 {
			t.Errorf("%s: got %q, status %d", line, got, result.ExitCode)
		}
	}
	want := numbers(100_000)
	for i := range 200 {
		if got := must(sb.Command(t.Context(), "seq", "100000").Output()); string(got) != want {
			t.Fatalf("run %d gave %d bytes of %d", i, len(got), len(want))
		}
	}
	mixed := must(sb.Command(t.Context(), "bash", "-c", `for i in $(seq 2000); do echo $i >&$((i%2+1)); done`).CombinedOutput())
	if string(mixed) != numbers(2000) {
		t.Error("CombinedOutput changed the order")
	}
}

func TestCommandSettings(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{Env: map[string]string{"A": "sandbox", "B": "sandbox"}})
	cmd := sb.Command(t.Context(), "sh", "-c", `echo "$A $B $PWD $(id -un) $0"`, "$HOME; *")
	cmd.Dir, cmd.Env, cmd.User = "/tmp", []string{"B=own=1"}, "root"
	if got := must(cmd.Output()); string(got) != "sandbox own=1 /tmp root $HOME; *\n" {
		t.Errorf("got %q", got)
	}
	expectError(t, cmd.Start(), client.ErrInvalidArgument, "already")

	_, err := sb.Command(t.Context(), "sh", "-c", "seq 100000 >&2; exit 3").Output()
	expectError(t, err, client.ErrExitStatus, "exit status 3")
	if exit, _ := errors.AsType[*client.ExitError](err); exit.Code != 3 || !bytes.Contains(exit.Stderr, []byte("bytes left out")) || !bytes.HasSuffix(exit.Stderr, []byte("\n100000\n")) {
		t.Errorf("got %d, with %d bytes of stderr", exit.Code, len(exit.Stderr))
	}

	result := must(sb.Shell(t.Context(), "cat; pwd >&2; kill -TERM $$", client.WithStdin(strings.NewReader(numbers(1000))), client.WithDir("/tmp"), client.WithOutputLimit(10)))
	if string(result.Stdout) != "1\n2\n31000\n" || result.StdoutOmitted != 3883 || !result.Truncated() || string(result.Stderr) != "/tmp\n" || result.ExitCode != 143 {
		t.Errorf("got %+v", result)
	}
}

func TestWhatCannotStart(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	err := sb.Command(t.Context(), "nosuchprog").Run()
	expectError(t, err, client.ErrProgramNotFound, "nosuchprog")
	if result := must(sb.Shell(t.Context(), "nosuchprog")); result.ExitCode != 127 || !bytes.Contains(result.Stderr, []byte("nosuchprog")) {
		t.Errorf("through a shell: %+v", result)
	}
	sh(t, sb, "echo true > plain")
	expectError(t, sb.Command(t.Context(), "./plain").Run(), fs.ErrPermission, "plain")
	_, err = sb.Shell(t.Context(), "pwd", client.WithDir("/home/user/missing"))
	if err == nil || !strings.Contains(err.Error(), "/home/user/missing") || errors.Is(err, client.ErrProgramNotFound) {
		t.Errorf("in a missing directory: %v", err)
	}
	_, err = sb.Shell(t.Context(), "true", client.WithUser("nosuchuser"))
	if err == nil || !strings.Contains(err.Error(), "nosuchuser") {
		t.Errorf("as an unknown user: %v", err)
	}
}

func TestInput(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	data := noise(20 << 20)
	cmd := sb.Command(t.Context(), "cat")
	cmd.Stdin = bytes.NewReader(data)
	if got := must(cmd.Output()); sha256.Sum256(got) != sha256.Sum256(data) {
		t.Errorf("%d bytes came back", len(got))
	}

	cmd = sb.Command(t.Context(), "head", "-c", "1")
	cmd.Stdin = bytes.NewReader(data)
	if got, err := cmd.Output(); err != nil || len(got) != 1 {
		t.Errorf("a command that stops reading: %q, %v", got, err)
	}

	// A file that is read from a paused sandbox gives the second.
	for _, broken := range []error{errors.New("the source broke"), contract.ErrConflict} {
		cmd = sb.Command(t.Context(), "sh", "-c", "cat >/dev/null && touch finished")
		cmd.Stdin = io.MultiReader(strings.NewReader("half"), iotest.ErrReader(broken))
		if err := cmd.Run(); !errors.Is(err, broken) || sh(t, sb, "ls") != "" {
			t.Errorf("input that breaks off: %v", err)
		}
	}

	cmd = sb.Command(t.Context(), "sh", "-c", `while read l; do echo "got $l"; done; echo bye >&2`)
	in, out, stderr := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe())), must(cmd.StderrPipe())
	check(t, cmd.Start())
	for _, word := range []string{"a", "b"} {
		must(fmt.Fprintln(in, word))
		if got := must(out.ReadString('\n')); got != "got "+word+"\n" {
			t.Fatalf("got %q", got)
		}
	}
	check(t, in.Close())
	check(t, cmd.Wait())
	if got := must(io.ReadAll(stderr)); string(got) != "bye\n" {
		t.Errorf("stderr after Wait: %q", got)
	}
}

// expiring is a context whose deadline passes when the test says so.
type expiring struct{ context.Context }

func (e expiring) Err() error {
	if e.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

func (expiring) Value(any) any { return nil }

func TestTimeoutKills(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	ctx, expire := context.WithCancel(t.Context())
	defer expire()
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err := sb.Shell(expiring{ctx}, "echo so far; sleep 3000; touch late")
		if !errors.Is(err, client.ErrTimeout) || !errors.Is(err, context.DeadlineExceeded) || string(result.Stdout) != "so far\n" {
			t.Errorf("got %q, %v", result.Stdout, err)
		}
	}()
	testbed.Eventually(t, "sleep starts", func() bool { return running(t, sb, "sleep 3000") == 1 })
	expire()
	<-done
	if running(t, sb, "sleep 3000") != 0 || sh(t, sb, "ls") != "" {
		t.Error("the command went on")
	}

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	expectError(t, sb.Command(ctx, "sleep", "3000").Run(), client.ErrTimeout)
	if running(t, sb, "sleep 3000") != 0 {
		t.Error("the command outlived a real deadline")
	}
}

func TestKillLeavesNoSurvivor(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	for _, line := range []string{
		"sleep 300 & sleep 300 & wait",
		"setsid sleep 300 & sleep 300 & wait",
		"(env -i setsid sleep 300 &); sleep 300; true",
	} {
		for _, how := range []string{"cancel", "kill"} {
			ctx, cancel := context.WithCancel(t.Context())
			cmd := sb.Command(ctx, "bash", "-c", line)
			check(t, cmd.Start())
			testbed.Eventually(t, "both start", func() bool { return running(t, sb, "sleep 300") == 2 })
			if how == "cancel" {
				cancel()
				expectError(t, cmd.Wait(), context.Canceled)
			} else if check(t, cmd.Signal(os.Kill)); exitCode(cmd.Wait()) != 137 {
				t.Errorf("killed: %v", cmd.Wait())
			}
			if n := running(t, sb, "sleep 300"); n != 0 {
				t.Fatalf("%s, then %s: %d survive", line, how, n)
			}
			cancel()
		}
	}
}

func TestDaemonsLiveOn(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	sh(t, sb, "nohup sleep 600 >/dev/null 2>&1 &")
	sh(t, sb, "nohup sleep 600 &")
	testbed.Eventually(t, "both daemons run", func() bool { return running(t, sb, "sleep 600") == 2 })
}

func TestBackgroundCommand(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	ctx, cancel := context.WithCancel(t.Context())
	cmd := sb.Command(ctx, "bash", "-c", `trap 'echo usr1' USR1; echo ready; until read l; do :; done; echo "got $l"; exit 5`)
	must(cmd.StdinPipe())
	check(t, cmd.Detach())
	cancel()

	other := must(client.Connect(t.Context(), sb.ID()))
	defer other.Close()
	listed := must(other.Processes(t.Context()))
	if len(listed) != 1 || listed[0].ID != cmd.ID() || !listed[0].Running || listed[0].Args[0] != "bash" {
		t.Fatalf("listed %+v", listed)
	}
	attached := other.Attach(t.Context(), cmd.ID(), 2)
	in, out := must(attached.StdinPipe()), bufio.NewReader(must(attached.StdoutPipe()))
	check(t, attached.Start())
	if got := must(out.ReadString('\n')); got != "ady\n" {
		t.Fatalf("from offset 2: %q", got)
	}
	check(t, other.Signal(t.Context(), cmd.ID(), syscall.SIGUSR1))
	must(fmt.Fprintln(in, "fed"))
	if rest := must(io.ReadAll(out)); string(rest) != "usr1\ngot fed\n" || exitCode(attached.Wait()) != 5 || attached.Offset() != 19 {
		t.Errorf("got %q, %v, at %d", rest, attached.Wait(), attached.Offset())
	}
	expectError(t, other.Attach(t.Context(), "nosuchcommand", 0).Run(), client.ErrProcessNotFound)
}

func TestDetachedOutputTellsOfItsGap(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	cmd := sb.Command(t.Context(), "sh", "-c", "head -c 100000000 /dev/zero; echo last")
	must(cmd.StdoutPipe()) // never read, so the command is held up until it is detached
	check(t, cmd.Start())
	check(t, cmd.Detach())
	testbed.Eventually(t, "it finishes", func() bool { return !must(sb.Processes(t.Context()))[0].Running })
	out, err := sb.Attach(t.Context(), cmd.ID(), 0).Output()
	expectError(t, err, client.ErrOutputDropped, fmt.Sprint(100000005-len(out)))
	retained := must(sb.Attach(t.Context(), cmd.ID(), must(sb.Processes(t.Context()))[0].FirstOffset).Output())
	if !bytes.HasSuffix(out, []byte("last\n")) || !bytes.Equal(out, retained) {
		t.Errorf("%d bytes after the gap, %d from the first offset", len(out), len(retained))
	}
}

func TestStalledReaderHoldsUpNobodyElse(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	owner := sb.Command(t.Context(), "sh", "-c", "read go; head -c 50000000 /dev/zero")
	in := must(owner.StdinPipe())
	hash := sha256.New()
	owner.Stdout = hash
	check(t, owner.Start())
	stalled := sb.Attach(t.Context(), owner.ID(), 0)
	must(stalled.StdoutPipe())
	check(t, stalled.Start())
	must(fmt.Fprintln(in))
	check(t, owner.Wait())
	if want := sha256.Sum256(make([]byte, 50000000)); !bytes.Equal(hash.Sum(nil), want[:]) || sh(t, sb, "echo ok") != "ok" {
		t.Error("the owner missed output")
	}
}

// It counts this process's goroutines, so it does not run in parallel.
func TestUnreadCommandsLeaveNothing(t *testing.T) {
	sb := create(t, client.Spec{})
	sh(t, sb, "true")
	local := func() (int, int) { return runtime.NumGoroutine(), len(must(os.ReadDir("/proc/self/fd"))) }
	goroutines, descriptors := local()

	other := must(client.Connect(t.Context(), sb.ID()))
	for i := range 100 {
		cmd := other.Command(t.Context(), "head", "-c", fmt.Sprint(100_000+i%10*300_000), "/dev/zero")
		must(cmd.StdoutPipe())
		check(t, cmd.Start())
	}
	check(t, other.Close())
	testbed.Eventually(t, "the client lets go", func() bool {
		g, d := local()
		return g <= goroutines && d <= descriptors
	})
	testbed.Eventually(t, "only the server and this probe are left", func() bool {
		return sh(t, sb, "set -- /proc/[0-9]*; echo $#") == "2"
	})
	expectError(t, other.Command(t.Context(), "true").Run(), client.ErrCanceled, "closed")
}

func TestTextThatIsNotUTF8IsRefused(t *testing.T) {
	t.Parallel()
	ctx, sb := t.Context(), create(t, client.Spec{})
	_, shellErr := sb.Shell(ctx, "true", client.WithEnv("A=\xff"))
	_, codeErr := sb.RunCode(ctx, client.Code{Source: "'\xff'"})
	for _, err := range []error{sb.Command(ctx, "echo", "\xff").Run(), shellErr, codeErr} {
		expectError(t, err, client.ErrInvalidArgument, "UTF-8")
	}
}

func TestKilledCommandWithUnreadOutputIsNotListedAsRunning(t *testing.T) {
	t.Parallel()
	for _, ending := range []string{"cancel", "close"} {
		sb := create(t, client.Spec{})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		cmd := sb.Command(ctx, "yes")
		out := must(cmd.StdoutPipe())
		check(t, cmd.Start())
		listed := func() client.Process { return must(sb.Processes(t.Context()))[0] }
		testbed.Eventually(t, "a full log", func() bool { return listed().EndOffset >= 4<<20 })
		if ending == "cancel" {
			cancel()
		} else {
			check(t, out.Close())
		}
		if cmd.Wait() == nil {
			t.Errorf("no error after a %s", ending)
		}
		testbed.Eventually(t, "the end after a "+ending, func() bool { return !listed().Running })
	}
}

func TestInputCanBeClosedAfterDetach(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	for _, startFirst := range []bool{false, true} {
		ctx, cancel := context.WithCancel(t.Context())
		cmd := sb.Command(ctx, "cat")
		in := must(cmd.StdinPipe())
		if startFirst {
			check(t, cmd.Start())
		}
		check(t, cmd.Detach())
		cancel()
		_, err := io.WriteString(in, "late")
		expectError(t, err, contract.ErrConflict, "detached")
		check(t, in.Close())
		check(t, sb.Attach(t.Context(), cmd.ID(), 0).Run())
	}
}

func TestInputThatEndsTheCommandIsNoError(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	for range 300 {
		cmd := sb.Command(t.Context(), "sh", "-c", "read line")
		in := must(cmd.StdinPipe())
		check(t, cmd.Start())
		_, err := io.WriteString(in, "\n")
		check(t, err)
		check(t, cmd.Wait())
	}
}
