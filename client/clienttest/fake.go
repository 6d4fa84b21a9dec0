// Package clienttest is a fake for the unit tests of programs that use sandboxes.
//
// It gives a real [client.Sandbox], whose files are in memory and whose commands
// and cells are scripted. It starts no process and opens no port, so it works on
// every operating system. It has no ports and no symbolic links to follow, and
// a finished command's output is kept for good.
//
// Snapshots and forks copy the files. A paused sandbox refuses new calls and holds back
// its commands' output, though their scripts run on. Code contexts can be created,
// listed and removed, and share the scripted cells. The lines of a [client.Shell] are
// commands like any other, except that a plain "cd DIR" or "export NAME=value" needs no
// script, and shows in the Dir and Env of later lines. The event record has a sandbox's
// creation, commands, cells, file calls and end, and what [Fake.AddEvent] adds.
package clienttest

import (
	"context"
	"encoding/json"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract/policy"
)

// Op is a kind of call.
type Op string

// The calls that a fake records, and can fail.
const (
	OpCreate  Op = "create"
	OpKill    Op = "kill"
	OpCommand Op = "command"
	OpCode    Op = "code"
	OpCall    Op = "call"
	OpRead    Op = "read"
	OpWrite   Op = "write"
	OpStat    Op = "stat"
	OpList    Op = "list"
	OpMkdir   Op = "mkdir"
	OpMove    Op = "move"
	OpRemove  Op = "remove"
	OpWatch   Op = "watch"
	OpChanges Op = "changes"

	OpPause          Op = "pause"
	OpResume         Op = "resume"
	OpFork           Op = "fork"
	OpSnapshot       Op = "snapshot"
	OpDeleteSnapshot Op = "delete-snapshot"

	OpCreateContext  Op = "create-context"
	OpRestartContext Op = "restart-context"
	OpRemoveContext  Op = "remove-context"
)

// Call is something that a program asked of a fake.
type Call struct {
	Op Op
	// Subject is the command line, the source, the command's name, the absolute
	// path, the template, a new context's language, or the id of the sandbox, snapshot or context.
	Subject string
}

// Command is a command that a script plays.
type Command struct {
	Args []string
	// Line is what a shell was given, or else Args joined by spaces.
	Line           string
	Dir            string
	Env            map[string]string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Files are those of its sandbox.
	Files client.Files
}

// Fake is a provider of fake sandboxes, which share its scripts. It is safe for concurrent use.
type Fake struct {
	t      testing.TB
	client *client.Client

	mu        sync.Mutex
	calls     []Call
	faults    []fault
	seed      fs.FS
	commands  []scripted[func(context.Context, Command) int]
	cells     []scripted[client.Execution]
	named     []scripted[func(json.RawMessage) (any, error)]
	machines  map[string]*machine
	snapshots []snapshot
	// created and saved number the sandboxes and the snapshots.
	created, saved int
}

type scripted[T any] struct {
	pattern string
	play    T
}

type fault struct {
	op      Op
	pattern string
	err     error
}

// New returns a fake whose sandboxes end with the test. Each starts with a copy
// of files, which may be nil, in its work directory, /home/user.
func New(t testing.TB, files fs.FS) *Fake {
	t.Helper()
	f := &Fake{t: t, seed: files, machines: map[string]*machine{}}
	var err error
	if f.client, err = client.New(client.Options{Provider: fakeProvider{f}}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		for _, m := range f.machines {
			m.end("its test is over")
		}
	})
	return f
}

// Client returns a client whose sandboxes are fake.
func (f *Fake) Client() *client.Client { return f.client }

// Sandbox creates a sandbox, which is closed when the test ends.
func (f *Fake) Sandbox() *client.Sandbox {
	f.t.Helper()
	sb, err := f.client.Create(context.Background(), client.Spec{})
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { sb.Close() })
	return sb
}

// OnCommand scripts the result of the commands whose [Command.Line] matches a
// glob, in which * is any text. The latest script that matches counts, and a
// command without one is client.ErrProgramNotFound, or status 127 in a shell.
func (f *Fake) OnCommand(pattern string, result client.Result) {
	f.HandleCommand(pattern, func(_ context.Context, c Command) int {
		_, _ = c.Stdout.Write(result.Stdout) // a fake's log takes every write
		_, _ = c.Stderr.Write(result.Stderr)
		return result.ExitCode
	})
}

// HandleCommand is OnCommand with a function, which returns the exit status.
// Its context ends when the command is signalled.
func (f *Fake) HandleCommand(pattern string, play func(context.Context, Command) int) {
	add(f, &f.commands, pattern, play)
}

// OnCode scripts the cells whose source matches a glob. A cell without a script is client.ErrCodeExecution.
func (f *Fake) OnCode(pattern string, execution client.Execution) {
	add(f, &f.cells, pattern, execution)
}

// OnCall scripts a named command. play gets the arguments, and its result is sent as JSON.
func (f *Fake) OnCall(name string, play func(args json.RawMessage) (any, error)) {
	add(f, &f.named, name, play)
}

func add[T any](f *Fake, scripts *[]scripted[T], pattern string, play T) {
	f.mu.Lock()
	defer f.mu.Unlock()
	*scripts = append(*scripts, scripted[T]{pattern, play})
}

func find[T any](f *Fake, scripts *[]scripted[T], subject string) (play T, found bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, script := range slices.Backward(*scripts) {
		if policy.Glob(script.pattern, subject) {
			return script.play, true
		}
	}
	return play, false
}

// FailOnce makes the next call of a kind whose subject matches a glob fail with
// err, such as client.ErrDiskFull. As with a real sandbox, the client gets over
// a client.ErrConnection by itself where the call is safe to repeat.
func (f *Fake) FailOnce(op Op, pattern string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults = append(f.faults, fault{op, pattern, err})
}

// Calls returns the calls so far, in order, failed ones included.
func (f *Fake) Calls() []Call {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.calls)
}

// record notes a call, and returns the fault that is due for it.
func (f *Fake) record(op Op, subject string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls = append(f.calls, Call{op, subject})
	for i, due := range f.faults {
		if due.op == op && policy.Glob(due.pattern, subject) {
			f.faults = slices.Delete(f.faults, i, i+1)
			return due.err
		}
	}
	return nil
}

func commandLine(args []string) string {
	if n := len(args); n >= 3 && args[n-2] == "-c" && (args[0] == "/bin/bash" || args[0] == "/bin/sh") {
		return args[n-1]
	}
	return strings.Join(args, " ")
}
