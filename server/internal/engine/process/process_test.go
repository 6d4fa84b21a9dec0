package process_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/testbed"
)

func TestOutputAndStatus(t *testing.T) {
	engine := newEngine(t, process.Options{})
	for _, c := range []struct{ script, stdout, stderr, status string }{
		{`printf '\nx\n\n\r\ny\r'`, "\nx\n\n\r\ny\r", "", "exit status 0"},
		{`printf '\377\376\000'`, "\xff\xfe\x00", "", "exit status 0"},
		{`echo o; echo e >&2; exit 3`, "o\n", "e\n", "exit status 3"},
		{`cat`, "", "", "exit status 0"},
		{`echo o; kill -TERM $$`, "o\n", "", "signal: terminated"},
		{`echo via >/dev/stderr`, "", "via\n", "exit status 0"},
		{`seq 1000000`, numbers(1000000), "", "exit status 0"},
	} {
		got := run(t, engine, shell(c.script))
		if got.stdout != c.stdout || got.stderr != c.stderr || got.exit.String() != c.status {
			t.Errorf("%s gave %.40q, %q, %v", c.script, got.stdout, got.stderr, got.exit)
		}
	}
}

func TestMergedOutputKeepsItsOrder(t *testing.T) {
	spec := shell(`i=0; while [ $i -lt 500 ]; do echo $((i+=1)); echo $((i+=1)) >&2; done`)
	spec.MergeOutput = true
	if got := run(t, newEngine(t, process.Options{}), spec); got.stdout != numbers(500) || got.stderr != "" {
		t.Errorf("got %.60q and %q", got.stdout, got.stderr)
	}
}

func TestFailedStartsNameTheCause(t *testing.T) {
	dir := t.TempDir()
	write := func(name, content string, mode fs.FileMode) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(content), mode); err != nil {
			t.Fatal(err)
		}
		return path
	}
	plain := write("plain", "#!/bin/sh\n", 0o644)
	engine := newEngine(t, process.Options{})
	for _, c := range []struct {
		spec    process.Spec
		kind    error
		message string
	}{
		{process.Spec{Argv: []string{"nosuchprog"}}, contract.ErrProgramNotFound, "nosuchprog"},
		{process.Spec{Argv: []string{"./gone"}, Dir: dir}, contract.ErrProgramNotFound, "gone"},
		{process.Spec{Argv: []string{plain}}, fs.ErrPermission, plain + " is not executable"},
		{process.Spec{Argv: []string{"plain"}, Env: map[string]string{"PATH": dir}}, fs.ErrPermission, plain},
		{process.Spec{Argv: []string{write("crlf", "#!/bin/sh\r\n", 0o755)}}, contract.ErrProgramNotFound, "carriage return"},
		{process.Spec{Argv: []string{write("bare", "echo\n", 0o755)}}, contract.ErrProcessInvalid, "#!"},
		{process.Spec{Argv: []string{"pwd"}, Dir: dir + "/missing"}, fs.ErrNotExist, dir + "/missing: no such file"},
		{process.Spec{Argv: []string{"pwd"}, Dir: plain}, process.ErrWorkDir, "not a directory"},
		{process.Spec{Argv: []string{"echo", "a\x00"}}, contract.ErrCommandInvalid, "NUL"},
		{process.Spec{}, contract.ErrProcessInvalid, "no program"},
	} {
		if _, err := engine.Start(c.spec); !errors.Is(err, c.kind) || !strings.Contains(err.Error(), c.message) {
			t.Errorf("%q gave %v, want %q", c.spec.Argv, err, c.message)
		}
	}
	if left := engine.List(); len(left) != 0 {
		t.Errorf("%d failed starts are listed", len(left))
	}
}

func TestEnvironmentIsLayered(t *testing.T) {
	engine := newEngine(t, process.Options{
		Env:    []string{"A=base", "B=base", "C=base", "TOKEN=secret", "HOME=/h"},
		Secret: func(name string) bool { return name == "TOKEN" },
	})
	engine.Env().Set(map[string]string{"B": "set", "C": "set"})
	spec := shell(`echo $A $B $C $HOME $USER "[$TOKEN]"`)
	spec.Env = map[string]string{"C": "own"}
	if got, want := run(t, engine, spec).stdout, "base set own /h "+account.Own().Name+" []\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAnotherUser(t *testing.T) {
	spec := shell(`echo $(id -u) $HOME >/dev/stdout`)
	spec.Account, spec.Dir = &account.Account{Name: "other", UID: 54321, GID: 54321, Home: "/other"}, "/"
	engine := newEngine(t, process.Options{})
	if os.Geteuid() != 0 {
		if _, err := engine.Start(spec); !errors.Is(err, fs.ErrPermission) {
			t.Errorf("an ordinary user got %v", err)
		}
	} else if got := run(t, engine, spec); got.stdout != "54321 /other\n" {
		t.Errorf("got %+v", got)
	}
}

func TestSpawnHook(t *testing.T) {
	exited := false
	engine := newEngine(t, process.Options{Spawn: func(child *process.Child) (int, error) {
		child.Attr.Env = append(child.Attr.Env, "HOOKED=yes")
		child.OutOfMemory = func() bool { return true }
		child.Exited = func() { exited = true }
		return child.Fork()
	}})
	if got := run(t, engine, shell(`echo $HOOKED; kill -9 $$`)); got.stdout != "yes\n" || got.exit.Reason != process.OutOfMemory || !exited {
		t.Errorf("got %+v, and Exited was called: %v", got, exited)
	}
	if got := run(t, engine, shell(`exit 1`)); got.exit.Reason != 0 {
		t.Errorf("an ordinary exit has reason %v", got.exit.Reason)
	}
}

func TestANamedCommandRunsOnce(t *testing.T) {
	engine := newEngine(t, process.Options{})
	spec := shell(`echo ran >>count`)
	spec.ID, spec.Dir = "once", t.TempDir()
	var starts sync.WaitGroup
	for range 8 {
		starts.Go(func() {
			if _, err := engine.Start(spec); err != nil {
				t.Error(err)
			}
		})
	}
	starts.Wait()
	p := start(t, engine, spec)
	<-p.Done()
	if again := start(t, engine, spec); again != p {
		t.Error("a start after the exit gave another command")
	}
	p.Forget()
	if _, err := engine.Start(spec); !errors.Is(err, contract.ErrProcessNotFound) {
		t.Errorf("a start after it was forgotten gave %v", err)
	}
	if count, _ := os.ReadFile(spec.Dir + "/count"); string(count) != "ran\n" {
		t.Errorf("the command left %q", count)
	}
}

func TestLookupAndLimits(t *testing.T) {
	engine := newEngine(t, process.Options{MaxRunning: 2})
	spec := process.Spec{Argv: []string{"cat"}, Stdin: true, Tag: "tag", Kind: "cats", MaxOfKind: 1}
	p := start(t, engine, spec)
	if _, err := engine.Start(spec); !errors.Is(err, contract.ErrProcessLimit) {
		t.Errorf("a second of its kind gave %v", err)
	}
	start(t, engine, process.Spec{Argv: []string{"cat"}, Stdin: true})
	if _, err := engine.Start(shell("true")); !errors.Is(err, contract.ErrProcessLimit) {
		t.Errorf("a third gave %v", err)
	}
	if err := p.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	<-p.Done()
	byID, _ := engine.ByID(p.ID())
	byPID, _ := engine.ByPID(p.PID())
	byTag, _ := engine.ByTag("tag")
	if byID != p || byPID != p || byTag != p || engine.List()[0] != p {
		t.Error("the finished command is not found")
	}
	if err := p.Signal(syscall.SIGTERM); !errors.Is(err, contract.ErrProcessNotFound) {
		t.Errorf("signalling it gave %v", err)
	}
	start(t, engine, spec)
}

func TestRetentionEnds(t *testing.T) {
	engine := newEngine(t, process.Options{Retention: 1})
	p := start(t, engine, shell("echo gone"))
	testbed.Eventually(t, "the command is forgotten", func() bool { _, err := engine.ByID(p.ID()); return err != nil })
}

func TestInputByOffset(t *testing.T) {
	spec := shell("cat")
	spec.Stdin = true
	p := start(t, newEngine(t, process.Options{}), spec)
	for _, write := range []struct {
		offset int64
		data   string
	}{{0, "abc"}, {0, "abc"}, {1, "bcde"}, {process.End, "f"}} {
		if err := p.WriteInput(t.Context(), write.offset, []byte(write.data)); err != nil {
			t.Fatal(err)
		}
	}
	if err := p.WriteInput(t.Context(), 7, []byte("h")); !errors.Is(err, contract.ErrInvalidArgument) {
		t.Errorf("a gap gave %v", err)
	}
	if err := p.CloseInput(); err != nil {
		t.Errorf("repeated calls gave %v", err)
	}
	if err := p.CloseInput(); err != nil {
		t.Errorf("repeated calls gave %v", err)
	}
	if err := p.WriteInput(t.Context(), 5, []byte("f")); err != nil {
		t.Errorf("repeated calls gave %v", err)
	}
	if err := p.WriteInput(t.Context(), process.End, []byte("g")); !errors.Is(err, contract.ErrConflict) {
		t.Errorf("input after the close gave %v", err)
	}
	if got, _ := readAll(t, p.Claim()); string(got) != "abcdef" {
		t.Errorf("got %q", got)
	}
}

func TestInterruptedInputResumes(t *testing.T) {
	spec := shell(`until [ -e go ]; do sleep 0.01; done; cat`)
	spec.Stdin, spec.Dir = true, t.TempDir()
	p := start(t, newEngine(t, process.Options{}), spec)
	data := []byte(numbers(100000))
	ctx, cancel := context.WithCancel(t.Context())
	for p.InputOffset() == 0 {
		go cancel()
		if err := p.WriteInput(ctx, 0, data); !errors.Is(err, context.Canceled) {
			t.Fatalf("a write to a full pipe gave %v", err)
		}
		ctx, cancel = context.WithCancel(t.Context())
	}
	cancel()
	if err := os.WriteFile(spec.Dir+"/go", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := p.WriteInput(t.Context(), 0, data); err != nil {
		t.Fatal(err)
	}
	if err := p.CloseInput(); err != nil {
		t.Fatal(err)
	}
	if got, _ := readAll(t, p.Claim()); string(got) != string(data) {
		t.Errorf("got %d bytes of %d", len(got), len(data))
	}
}

func TestTerminal(t *testing.T) {
	spec := shell(`stty -echo; stty size; read _; stty size; echo $TERM $LANG; seq 20000; exit 4`)
	spec.Terminal = &process.Size{Cols: 100, Rows: 30}
	p := start(t, newEngine(t, process.Options{Env: []string{}}), spec)
	reader := p.Claim()
	readUntil(t, reader, "30 100\r\n")
	if err := p.Resize(process.Size{Cols: 120, Rows: 40}); err != nil {
		t.Fatal(err)
	}
	if err := p.WriteInput(t.Context(), 0, []byte("\n")); err != nil {
		t.Fatal(err)
	}
	got, _ := readAll(t, reader)
	if want := "40 120\nxterm-256color C.UTF-8\n" + numbers(20000); string(got) != strings.ReplaceAll(want, "\n", "\r\n") {
		t.Errorf("got %d bytes: %.60q", len(got), got)
	}
	if exit, _ := p.Exit(); exit.Code != 4 {
		t.Errorf("got %v", exit)
	}
}

func TestNothingIsLeftOfUnreadCommands(t *testing.T) {
	descriptors := func() int { entries, _ := os.ReadDir("/proc/self/fd"); return len(entries) }
	run(t, newEngine(t, process.Options{}), shell("true")) // opens what is shared
	goroutinesBefore, descriptorsBefore := runtime.NumGoroutine(), descriptors()
	engine := process.New(process.Options{Budget: 1 << 20})
	for i := range 40 {
		spec := shell("yes")
		spec.Stdin = true
		if i%4 == 0 {
			spec.Terminal = &process.Size{Cols: 80, Rows: 24}
		}
		start(t, engine, spec)
	}
	engine.Close()
	testbed.Eventually(t, "goroutines and descriptors are released", func() bool {
		return runtime.NumGoroutine() <= goroutinesBefore && descriptors() <= descriptorsBefore
	})
	if _, err := engine.Start(shell("true")); err == nil {
		t.Error("a closed engine started a command")
	}
}
