package code_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/engine/code"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/testbed"
)

// ipython names Python with IPython. Plain "python" is kept from finding it.
const ipython = "ipython"

// systemPath comes first, because the distribution's Python has the distribution's libraries.
var systemPath = "/usr/bin:" + os.Getenv("PATH")

func needModules(t testing.TB, modules ...string) {
	t.Helper()
	python, err := process.LookPath("python3", systemPath, "")
	if err == nil {
		const check = "import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))"
		err = exec.Command(python, append([]string{"-c", check}, modules...)...).Run()
	}
	if err != nil {
		testbed.Missing(t, "this test needs python3 with %v: %v", modules, err)
	}
}

type session struct {
	*code.Context
	t         *testing.T
	engine    *code.Engine
	processes *process.Engine
}

func open(t *testing.T, name string, options code.Options) session {
	t.Helper()
	home := t.TempDir()
	env := []string{"PATH=" + systemPath, "HOME=" + home, "BASE=base"}
	switch name {
	case ipython:
		needModules(t, "IPython")
		name = "python"
	case "sh": // on a system without bash
		env[0] = "PATH=" + t.TempDir()
	case "python":
		if err := os.WriteFile(filepath.Join(home, "IPython.py"), []byte("raise ImportError"), 0o600); err != nil {
			t.Fatal(err)
		}
		env = append(env, "PYTHONPATH="+home)
	}
	if options.Patience == 0 {
		options.Patience = time.Minute
	}
	s := session{t: t, processes: process.New(process.Options{Env: env})}
	s.engine = code.New(s.processes, options)
	language, err := s.engine.Language(name, nil)
	if err != nil {
		t.Fatal(err)
	}
	testbed.Need(t, language.Argv[0])
	dir := t.TempDir()
	t.Cleanup(s.processes.Close)
	if s.Context, err = s.engine.Create(t.Context(), code.Spec{Language: language, Dir: dir}); err != nil {
		t.Fatal(err)
	}
	return s
}

// outcome is what a cell gave. Main and failure are "" if there was none.
type outcome struct{ stdout, stderr, main, failure string }

type execution struct {
	outcome
	events, results []*envdv1.ExecuteEvent
	traceback       string
}

// execute interrupts the cell if it prints "interrupt me".
func (s session) execute(cell code.Cell) (e execution) {
	s.t.Helper()
	ctx, cancel := context.WithCancel(s.t.Context())
	defer cancel()
	err := s.Run(ctx, cell, func(event *envdv1.ExecuteEvent) {
		e.events = append(e.events, event)
		switch event.GetType() {
		case wire.EventStdout:
			if e.stdout += event.GetText(); strings.Contains(e.stdout, "interrupt me") {
				cancel()
			}
		case wire.EventStderr:
			e.stderr += event.GetText()
		case wire.EventError:
			e.failure, e.traceback = e.failure+event.GetName()+": "+event.GetValue(), event.GetTraceback()
		case wire.EventResult:
			if e.results = append(e.results, event); event.GetIsMainResult() {
				e.main = event.GetText()
			}
		}
	})
	if err != nil {
		s.t.Fatalf("%q: %v", cell.Source, err)
	}
	return e
}

func (s session) run(source string) execution {
	s.t.Helper()
	return s.execute(code.Cell{Source: source})
}

// expect takes the wanted stderr and failure as parts of what comes.
func (s session) expect(source string, want outcome) execution {
	s.t.Helper()
	got := s.run(source)
	has := func(got, want string) bool { return strings.Contains(got, want) && (want != "" || got == "") }
	if got.stdout != want.stdout || got.main != want.main || !has(got.stderr, want.stderr) || !has(got.failure, want.failure) {
		s.t.Errorf("%q gave\n%.300q, want\n%.300q", source, got.outcome, want)
	}
	return got
}

func bothPythons(t *testing.T, test func(*testing.T, session)) {
	for _, name := range []string{"python", ipython} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, open(t, name, code.Options{}))
		})
	}
}
