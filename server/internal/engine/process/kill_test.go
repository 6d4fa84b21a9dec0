package process_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/testbed"
)

func TestKillEndsEveryDescendant(t *testing.T) {
	// Each child prints its pid once it has got away.
	const child = `sh -c 'echo $$; exec sleep 300'`
	for _, script := range []string{
		child + ` & wait`,
		`setsid ` + child + ` & wait`,
		`(env -i setsid ` + child + ` &); sleep 300`,
		`(ulimit -x unlimited; setsid ` + child + ` &); sleep 300`,
		`(ulimit -x unlimited; env -i ` + child + ` &); sleep 300`,
		`ulimit -x unlimited; env -i setsid ` + child + ` & wait`,
		`trap '' TERM HUP INT; ` + child + ` & kill -STOP $$`,
	} {
		engine := newEngine(t, process.Options{})
		bystander := start(t, engine, shell("sleep 300"))
		p := start(t, engine, process.Spec{Argv: []string{"bash", "-c", script}, Owned: true})
		reader := p.Claim()
		pid := strings.TrimSpace(readUntil(t, reader, "\n"))
		if !alive(pid) {
			t.Fatalf("%s printed %q", script, pid)
		}
		p.Kill(process.Killed)
		if alive(pid) {
			t.Errorf("%s left a survivor", script)
		}
		readAll(t, reader)
		if exit, _ := p.Exit(); exit.Signal != syscall.SIGKILL || exit.Reason != process.Killed {
			t.Errorf("%s ended with %+v", script, exit)
		}
		if !alive(fmt.Sprint(bystander.PID())) {
			t.Errorf("killing %s killed another command", script)
		}
	}
}

func TestKillOutrunsForks(t *testing.T) {
	spec := shell(`for i in 1 2; do (for j in $(seq 200); do (setsid sleep 300 & echo $! >>pids); [ $j = 5 ] && echo going; done) & done; sleep 300`)
	spec.Dir = t.TempDir()
	p := start(t, newEngine(t, process.Options{}), spec)
	reader := p.Claim()
	defer reader.Close()
	readUntil(t, reader, "going")
	p.Kill(process.Killed)
	pids, _ := os.ReadFile(filepath.Join(spec.Dir, "pids"))
	for pid := range strings.FieldsSeq(string(pids)) {
		if alive(pid) {
			t.Errorf("%s survived", pid)
		}
	}
}

// The daemon gives up the limit, so only its environment has the mark, and an exec hides that for a moment.
func TestKillFindsAProcessInTheMiddleOfExec(t *testing.T) {
	engine := newEngine(t, process.Options{})
	for range 50 {
		spec := process.Spec{Argv: []string{"bash", "-c", `ulimit -x unlimited; setsid sh -c "$AGAIN" &>/dev/null & echo $!`}, Owned: true}
		// The padding puts the mark beyond the first page of the environment.
		spec.Env = map[string]string{"AGAIN": `exec sh -c "$AGAIN"`, "PADDING": strings.Repeat("x", 20000)}
		p := start(t, engine, spec)
		output, _ := readAll(t, p.Claim())
		pid := strings.TrimSpace(string(output))
		if !alive(pid) {
			t.Fatalf("the command printed %q", output)
		}
		if p.Kill(process.Killed); alive(pid) {
			survivor, _ := strconv.Atoi(pid)
			t.Fatalf("the daemon survived; killing it by its pid gave %v", syscall.Kill(survivor, syscall.SIGKILL))
		}
	}
}

// Each process of the daemon starts the next and exits, as in a double fork.
func TestKillFindsADaemonThatChangesItsPid(t *testing.T) {
	engine := newEngine(t, process.Options{})
	for range 10 {
		reader, writer, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		// A survivor ends with the test's directory.
		spec := shell(`sh -c "$NEXT" >/dev/null 2>&1`)
		spec.Env, spec.ExtraFiles = map[string]string{"NEXT": `[ -d "$DIR" ] && sh -c "$NEXT" &`, "DIR": t.TempDir()}, []*os.File{writer}
		p := start(t, engine, spec)
		writer.Close()
		<-p.Done()
		held := func() bool {
			ends := []unix.PollFd{{Fd: int32(reader.Fd())}}
			_, _ = unix.Poll(ends, 0)
			return ends[0].Revents&unix.POLLHUP == 0
		}
		before := held()
		p.Kill(process.Killed)
		after := held()
		if reader.Close(); !before || after {
			t.Fatalf("the daemon held its pipe before the kill: %v, and after it: %v", before, after)
		}
	}
}

func TestTimeoutAndCancel(t *testing.T) {
	engine := newEngine(t, process.Options{})
	spec := shell(`sleep 300`)
	spec.Timeout = 10 * time.Millisecond
	if got := run(t, engine, spec); got.exit.Reason != process.TimedOut {
		t.Errorf("the timeout gave %+v", got.exit)
	}

	ctx, cancel := context.WithCancel(t.Context())
	var pid string
	exit, err := engine.Run(ctx, shell(`setsid sleep 300 & echo $!; wait`), func(_ process.Stream, data []byte) error {
		pid = strings.TrimSpace(string(data))
		cancel()
		return nil
	})
	if !errors.Is(err, context.Canceled) || exit.Reason != process.Killed || alive(pid) {
		t.Errorf("the cancel gave %+v, %v; its child is alive: %v", exit, err, alive(pid))
	}
}

func TestDaemonLivesUntilTheEngineCloses(t *testing.T) {
	engine := newEngine(t, process.Options{})
	// It holds the output and, once the command is over, writes more than a pipe takes.
	spec := shell(`(until [ -e go ]; do sleep 0.01; done; seq 100000 && touch wrote; exec sleep 600) & echo $!`)
	spec.Dir = t.TempDir()
	got := run(t, engine, spec)
	pid := strings.TrimSpace(got.stdout)
	if err := os.WriteFile(spec.Dir+"/go", nil, 0o600); err != nil || got.exit.Code != 0 {
		t.Fatal(got, err)
	}
	testbed.Eventually(t, "the daemon writes", func() bool { _, err := os.Stat(spec.Dir + "/wrote"); return err == nil })
	start(t, engine, shell("sleep 300")).Kill(process.Killed)
	if !alive(pid) {
		t.Fatal("the daemon died")
	}
	engine.Close()
	if alive(pid) {
		t.Error("the daemon outlived the engine")
	}
}

const playInit = "PROCESS_TEST_PLAY_INIT"

func TestMain(m *testing.M) {
	if os.Getenv(playInit) == "" {
		m.Run()
		return
	}
	process.ReapWhile(func() {
		if err := leaveOrphans(); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
	})
	os.Exit(0)
}

// leaveOrphans checks that orphans are reaped while no other wait loses its status.
func leaveOrphans() error {
	engine := process.New(process.Options{})
	const script = `true & echo $!; exit 7`
	for range 50 {
		out, err := exec.Command("sh", "-c", script).Output()
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 7 {
			return fmt.Errorf("os/exec got %w", err)
		}
		exit, _ := engine.Run(context.Background(), shell(script), func(process.Stream, []byte) error { return nil })
		if exit.Code != 7 {
			return fmt.Errorf("the engine got %v", exit)
		}
		var orphan int
		if _, err := fmt.Sscan(string(out), &orphan); err != nil {
			return err
		}
		// A zombie can still be signalled.
		for deadline := time.Now().Add(time.Minute); syscall.Kill(orphan, 0) == nil; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				return fmt.Errorf("orphan %d was not reaped", orphan)
			}
		}
	}
	return nil
}

func TestInitReapsOrphansAndStealsNoStatus(t *testing.T) {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), playInit+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	out, err := cmd.CombinedOutput()
	if cmd.Process == nil {
		testbed.Missing(t, "this kernel refuses namespaces: %v", err)
	}
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}
