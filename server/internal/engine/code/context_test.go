package code_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/server/internal/engine/code"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

func TestEveryLanguage(t *testing.T) {
	for name, c := range map[string]struct{ print, env, crash string }{
		"python":     {"print(%d)", "import os; print(os.environ['BASE'], os.environ.get('ONCE', '-'))", "import os; os._exit(3)"},
		"javascript": {"console.log(%d)", "console.log(process.env.BASE, process.env.ONCE ?? '-')", "process.exit(3)"},
		"bash":       {"echo %d", `sh -c 'echo $BASE ${ONCE--}'`, "exit 3"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := open(t, name, code.Options{})
			var callers sync.WaitGroup
			for caller := range 4 {
				callers.Go(func() {
					for i := range 125 {
						s.expect(fmt.Sprintf(c.print, caller*1000+i), outcome{stdout: fmt.Sprintln(caller*1000 + i)})
					}
				})
			}
			callers.Wait()

			got := s.execute(code.Cell{Source: c.env, Env: map[string]string{"BASE": "over", "ONCE": "a=b"}})
			if got.stdout != "over a=b\n" || got.events[0].GetExecutionCount() != 501 {
				t.Errorf("with variables: %v", got.events)
			}
			s.expect(c.env, outcome{stdout: "base -\n"})

			s.expect(c.crash, outcome{failure: "InterpreterExited: the interpreter ended (exit status 3)"})
			if got := s.expect(c.env, outcome{stdout: "base -\n"}); !got.events[0].GetRestarted() {
				t.Error("the restart is not reported")
			}
		})
	}
}

func TestInterruptsInTheMiddleOfOutput(t *testing.T) {
	for name, c := range map[string]struct{ set, flood, get string }{
		"python":     {"x = 'kept'", "print('interrupt me')\nwhile True: print(1); display(2)", "print(x)"},
		ipython:      {"x = 'kept'", "print('interrupt me')\nwhile True: print(1); display(2)", "print(x)"},
		"javascript": {"x = 'kept'", "console.log('interrupt me'); for (;;) console.log(1)", "console.log(x)"},
		"bash":       {"x=kept", "echo interrupt me; while :; do echo 1; done", "echo $x"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := open(t, name, code.Options{})
			s.run(c.set)
			for range 10 {
				if got := s.run(c.flood); !strings.Contains(got.failure, "Interrupt") {
					t.Fatalf("the cell ended with %q", got.failure)
				}
				s.expect(c.get, outcome{stdout: "kept\n"})
			}
		})
	}
}

func TestDeathBetweenCellsIsReported(t *testing.T) {
	s := open(t, "bash", code.Options{})
	s.expect("x=1", outcome{})
	kernel := s.processes.List()[0]
	kernel.Kill(process.Killed)
	<-kernel.Done()
	s.expect(`echo "[$x]"`, outcome{stdout: "[]\n", stderr: "its state is lost"})
}

func TestCellThatIgnoresInterruptsIsKilled(t *testing.T) {
	s := open(t, "bash", code.Options{Patience: 50 * time.Millisecond})
	s.expect("trap '' INT; echo interrupt me; sleep 600", outcome{stdout: "interrupt me\n", failure: "InterpreterExited"})
	s.expect("echo ok", outcome{stdout: "ok\n", stderr: "its state is lost"})
}

func TestRestartAndRemove(t *testing.T) {
	s := open(t, "bash", code.Options{MaxContexts: 1})
	if _, err := s.engine.Create(t.Context(), s.Spec()); !errors.Is(err, contract.ErrProcessLimit) {
		t.Errorf("a context past the limit gave %v", err)
	}
	restarted := make(chan error)
	err := s.Run(t.Context(), code.Cell{Source: "x=1; echo busy; sleep 600"}, func(event *envdv1.ExecuteEvent) {
		if event.GetText() == "busy\n" {
			go func() { restarted <- s.Restart(t.Context()) }()
		}
	})
	if err := errors.Join(err, <-restarted); err != nil {
		t.Fatal(err)
	}
	if got := s.expect(`echo "[$x]"`, outcome{stdout: "[]\n"}); got.events[0].GetExecutionCount() != 1 || got.events[0].GetRestarted() {
		t.Errorf("after the restart: %v", got.events[0])
	}

	kernel := s.processes.List()[1]
	s.Remove()
	if exit, _ := kernel.Wait(t.Context()); exit.Signal != syscall.SIGKILL {
		t.Errorf("the interpreter ended with %v", exit)
	}
	if _, err := s.engine.Get(s.ID()); err == nil || s.Run(t.Context(), code.Cell{}, nil) == nil {
		t.Error("the removed context is still there")
	}
}

func TestInterpreterThatCannotStart(t *testing.T) {
	s := open(t, "bash", code.Options{})
	spec := s.Spec()
	for want, argv := range map[string][]string{"nosuchpython": {"nosuchpython"}, "(exit status 1): broken": {"sh", "-c", "echo broken >&2; exit 1"}} {
		spec.Language.Argv = argv
		if _, err := s.engine.Create(t.Context(), spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", argv, err)
		}
	}
	if left := len(s.engine.List()); left != 1 {
		t.Errorf("%d contexts are left", left)
	}
}
