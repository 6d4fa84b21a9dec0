package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/journal"
)

// Reason says why a command was ended from outside. It is zero if it was not.
type Reason int

// The reasons.
const (
	Killed Reason = iota + 1
	TimedOut
	OutOfMemory
	OutputLimit
	OwnerTimedOut
)

// Exit is how a command ended.
type Exit struct {
	Code   int            // -1 if a signal ended it
	Signal syscall.Signal // 0 if it exited by itself
	Reason Reason
	// StillWriting says that the output is incomplete: a process that the command left behind
	// was still writing at the engine's DrainLimit, or was killed before that.
	StillWriting bool
	At           time.Time
}

// String reads as os/exec's does: "exit status 3", "signal: killed".
func (e Exit) String() string {
	if e.Signal != 0 {
		return "signal: " + e.Signal.String()
	}
	return fmt.Sprint("exit status ", e.Code)
}

// Process is a command that runs or has finished. It is safe for concurrent use.
type Process struct {
	engine *Engine
	spec   Spec
	id     string
	serial uint64
	run    *journal.Run // nil unless the command is in the journal

	started   chan struct{} // closed when the start has succeeded or failed
	startErr  error
	launched  atomic.Bool // the fields of this group are set
	pid       int
	startedAt time.Time
	log       *log
	input     input
	terminal  *terminal
	pumps     []*pump
	// ownerTimer enforces the OwnerTimeout, and is nil without one.
	ownerTimer *time.Timer

	drainState drainState
	// releasedAs is the Kind as which the command counts since its Release. The registry's lock guards it.
	releasedAs string

	// life keeps the first process from being reaped, and so its pid from being
	// used again, while it is signalled.
	life   sync.Mutex
	reaped bool
	reason Reason

	written atomic.Int64 // bytes of output, counted only under a MaxOutput

	owner ownership
	done  chan struct{}
	exit  Exit
}

// ID returns the command's name.
func (p *Process) ID() string { return p.id }

// PID returns the pid of the command's first process, which leads its session.
func (p *Process) PID() int { return p.pid }

// Spec returns what the command was started with. Its maps and slices are shared.
func (p *Process) Spec() Spec { return p.spec }

// StartedAt returns when the command started.
func (p *Process) StartedAt() time.Time { return p.startedAt }

// Done is closed once the command has exited and all its output is in the log.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exit returns how the command ended, and false until it is done.
func (p *Process) Exit() (Exit, bool) {
	select {
	case <-p.done:
		return p.exit, true
	default:
		return Exit{}, false
	}
}

// Running reports whether the command is not yet done.
func (p *Process) Running() bool {
	_, done := p.Exit()
	return !done
}

// Wait waits until the command is done or ctx ends.
func (p *Process) Wait(ctx context.Context) (Exit, error) {
	select {
	case <-p.done:
		return p.exit, nil
	case <-ctx.Done():
		return Exit{}, context.Cause(ctx)
	}
}

// Forget drops a finished command at once. It does nothing to a running one.
func (p *Process) Forget() { p.engine.registry.forget(p) }

// Signal sends sig to the command's first process alone. SIGKILL is [Process.Kill].
func (p *Process) Signal(sig syscall.Signal) error { return p.signal(p.pid, sig) }

// SignalGroup sends sig to the process group that the first process leads.
// SIGKILL is [Process.Kill].
func (p *Process) SignalGroup(sig syscall.Signal) error { return p.signal(-p.pid, sig) }

func (p *Process) signal(target int, sig syscall.Signal) error {
	if sig == syscall.SIGKILL && p.Running() {
		p.Kill(Killed)
		return nil
	}
	p.life.Lock()
	defer p.life.Unlock()
	if p.reaped {
		return p.gone()
	}
	err := unix.Kill(target, sig)
	if errors.Is(err, unix.EINVAL) {
		return contract.ErrInvalidArgument.Errorf("%d is not a signal", int(sig))
	}
	return os.NewSyscallError("kill", err)
}

func (p *Process) gone() error {
	return contract.ErrProcessNotFound.Errorf("process with pid %d has exited", p.pid)
}

// Kill ends every process that the command started, and returns when they are
// gone. On a finished command it ends the daemons that were left behind.
func (p *Process) Kill(reason Reason) {
	p.life.Lock()
	defer p.life.Unlock()
	p.kill(reason)
}

func (p *Process) kill(reason Reason) {
	tree := family{lowest: p.mark(), highest: p.mark()}
	if !p.reaped {
		p.reason = cmp.Or(p.reason, reason)
		tree.sessions = map[int]bool{p.pid: true}
	} else if p.Running() && p.hasWriter() {
		p.drainState.cut.Store(true)
	}
	tree.kill()
}

// cutShort kills the command unless it has finished, or only waits for its reader.
func (p *Process) cutShort(reason Reason) {
	p.life.Lock()
	defer p.life.Unlock()
	if !p.reaped || p.Running() && p.hasWriter() {
		p.kill(reason)
	}
}

// Exited reports whether the first process has ended. The command is done a little later.
func (p *Process) Exited() bool {
	p.life.Lock()
	defer p.life.Unlock()
	return p.reaped
}

// Release leaves the command running for good without an owner, and so without its
// OwnerTimeout. From then on it counts as a command of this kind. If most is positive
// and that many of the kind are running, Release fails and changes nothing.
func (p *Process) Release(kind string, most int) error {
	if err := p.engine.registry.countAs(p, kind, most); err != nil {
		return err
	}
	p.stopOwnerTimer()
	p.Detach()
	return nil
}

// Released reports whether [Process.Release] has succeeded.
func (p *Process) Released() bool {
	p.engine.registry.mu.Lock()
	defer p.engine.registry.mu.Unlock()
	return p.releasedAs != ""
}

func (p *Process) stopOwnerTimer() {
	if p.ownerTimer != nil {
		p.ownerTimer.Stop()
	}
}

// withinLimit returns the part of data that MaxOutput admits.
func (p *Process) withinLimit(data []byte) []byte {
	if p.spec.MaxOutput <= 0 {
		return data
	}
	size := int64(len(data))
	excess := p.written.Add(size) - p.spec.MaxOutput
	if excess <= 0 {
		return data
	}
	p.cutShort(OutputLimit)
	return data[:max(0, size-excess)]
}

// supervise waits for the first process, then for its output, and publishes the status.
func (p *Process) supervise(child *Child) {
	defer p.stopOwnerTimer()
	if p.spec.Timeout > 0 {
		defer time.AfterFunc(p.spec.Timeout, func() { p.cutShort(TimedOut) }).Stop()
	}
	awaitExit(p.pid, child.pidfd)
	exit := p.reap()
	killed := exit.Signal == syscall.SIGKILL || exit.Code == 128+int(syscall.SIGKILL) // as a shell reports it
	sawOOM := (killed || p.run != nil) && child.OutOfMemory != nil && child.OutOfMemory()
	if killed && exit.Reason == 0 && sawOOM {
		exit.Reason = OutOfMemory
	}
	if child.Exited != nil {
		child.Exited()
	}
	p.input.close()
	p.drain()
	exit.StillWriting = p.drainState.cut.Load()
	if p.written.Load() > p.spec.MaxOutput && p.spec.MaxOutput > 0 {
		exit.Reason = OutputLimit
	}

	exit.At = time.Now()
	p.exit = exit
	p.recordEnd(exit, sawOOM)
	p.engine.registry.finish(p)
	p.log.finish(p.done)
}

// awaitExit returns when pid has exited, and leaves it unreaped.
func awaitExit(pid, pidfd int) {
	if pidfd >= 0 {
		// Waiting in the poller holds no thread.
		_ = unix.SetNonblock(pidfd, true)
		file := os.NewFile(uintptr(pidfd), "pidfd")
		defer file.Close()
		conn, _ := file.SyscallConn()
		if conn.Read(func(uintptr) bool { return exited(pid, unix.WNOHANG) }) == nil {
			return
		}
	}
	exited(pid, 0)
}

func exited(pid, flags int) bool {
	for {
		var info unix.Siginfo
		err := unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOWAIT|flags, nil)
		if !errors.Is(err, unix.EINTR) {
			return err != nil || info.Signo != 0
		}
	}
}

func (p *Process) reap() Exit {
	p.life.Lock()
	defer p.life.Unlock()
	p.reaped = true
	var status unix.WaitStatus
	if pid, _ := unix.Wait4(p.pid, &status, unix.WNOHANG, nil); pid != p.pid {
		// Other code in this program took the status. It must not pass for success.
		return Exit{Code: -1, Reason: p.reason}
	}
	if status.Signaled() {
		return Exit{Code: -1, Signal: status.Signal(), Reason: p.reason}
	}
	return Exit{Code: status.ExitStatus()}
}
