package process

import (
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/vfork"
)

// DeputySpec describes a [Deputy].
type DeputySpec struct {
	Path      string
	Argv, Env []string
	// Files become its descriptors, from 0. The caller closes them after the start.
	Files []int
	// OwnsTerminal makes the first of Files its controlling terminal.
	OwnsTerminal bool
}

// Deputy is a process that the server starts, as its own user, on behalf of a process of some
// command. It belongs to that command: it is killed with it, and is not listed by itself.
type Deputy struct {
	pid, pidfd int

	// life keeps the process from being reaped, and so its pid from being used again, while it is signalled.
	life   sync.Mutex
	reaped bool
}

// StartFor starts a deputy of the process caller. [Deputy.Wait] must be called.
func (e *Engine) StartFor(caller int, spec DeputySpec) (*Deputy, error) {
	own := family{lowest: e.markBase, highest: e.markBase + 1<<markCounterBits - 1}
	mark := own.lockLimit(caller)
	if !own.includes(mark) {
		mark = numberAfter([]byte(strings.Join(spec.Env, "\x00")), markVariable+"=")
	}
	if !own.includes(mark) {
		mark = e.markBase // no command has it, but Close finds it
	}
	env := slices.DeleteFunc(slices.Clone(spec.Env), func(entry string) bool { return strings.HasPrefix(entry, markVariable+"=") })

	child := &Child{Path: spec.Path, Argv: spec.Argv, Attr: &vfork.Attr{
		Dir: "/", Env: append(env, markEntry(mark)), FileLocks: mark, OwnsTerminal: spec.OwnsTerminal,
	}}
	for _, fd := range spec.Files {
		child.Attr.Files = append(child.Attr.Files, uintptr(fd))
	}
	pid, err := e.options.Spawn(child)
	if err != nil {
		return nil, err
	}
	return &Deputy{pid: pid, pidfd: child.pidfd}, nil
}

// Signal signals the deputy, or the process group that it leads. After its end it does nothing.
func (d *Deputy) Signal(sig syscall.Signal, toGroup bool) {
	d.life.Lock()
	defer d.life.Unlock()
	if d.reaped {
		return
	}
	if toGroup {
		_ = unix.Kill(-d.pid, sig)
	} else {
		_ = unix.Kill(d.pid, sig)
	}
}

// Wait waits until the deputy has ended. What it has started runs on.
func (d *Deputy) Wait() (status syscall.WaitStatus, err error) {
	awaitExit(d.pid, d.pidfd)
	d.life.Lock()
	defer d.life.Unlock()
	d.reaped = true
	_, err = syscall.Wait4(d.pid, &status, 0, nil)
	return status, os.NewSyscallError("wait", err)
}
