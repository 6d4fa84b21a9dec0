package builder

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/handshake"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
	"github.com/agent-sandbox-go/abx/server/internal/vfork"
)

// Process is a builder, which becomes the sandbox's first process. When it dies, the kernel kills
// all the others. It dies with the supervisor.
type Process struct {
	vfork.Process
	link *os.File

	exited chan struct{}
	// These are set before exited is closed.
	status  unix.WaitStatus
	waitErr error
}

// namespaces are those that the builder starts in. It makes the cgroup namespace itself.
const namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS

// reservedFDs is how many descriptors a builder starts with. They keep its Go runtime off the
// numbers that the server is to inherit.
const reservedFDs = layout.FirstCgroupFD + 8

// setupCapabilities hold only in the new user namespace, and only until the server starts.
var setupCapabilities = append([]uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_MKNOD}, serverCapabilities...)

// SupervisorStage is control.SuperviseArg, whose package this one must not wait for.
const SupervisorStage = "__abx-supervise"

// A supervisor starts its builder before it knows what is to be built. The kernel then makes the
// namespaces, and the builder's runtime starts, while the supervisor's packages are initialised.
func init() {
	if len(os.Args) > 1 && os.Args[1] == SupervisorStage {
		ahead.started = start()
	}
}

// ahead holds that builder until it is taken.
var ahead struct {
	sync.Mutex
	started <-chan outcome
}

type outcome struct {
	process *Process
	err     error
}

func takeAhead() *Process {
	ahead.Lock()
	defer ahead.Unlock()
	if ahead.started == nil {
		return nil
	}
	result := <-ahead.started
	ahead.started = nil
	return result.process // after a failure, another start reports the cause
}

// Take returns a builder that waits for [Process.Build]. Its ids are not mapped yet.
// A refusal by the kernel is a [*handshake.Failure].
func Take() (*Process, error) {
	if p := takeAhead(); p != nil {
		// The supervisor may have moved to a scope of systemd's since, and the sandbox belongs there too.
		if cgroupsOf(strconv.Itoa(p.PID)) == cgroupsOf("self") {
			return p, nil
		}
		p.Discard()
	}
	result := <-start()
	return result.process, result.err
}

// DiscardUnused ends the builder that was started ahead, unless it has been taken.
func DiscardUnused() {
	if p := takeAhead(); p != nil {
		p.Discard()
	}
}

func cgroupsOf(pid string) string {
	listed, _ := os.ReadFile("/proc/" + pid + "/cgroup") // a kernel without the file has no cgroups
	return string(listed)
}

func start() <-chan outcome {
	started := make(chan outcome, 1)
	go func() {
		// The sandbox dies with the thread that has started it, so that thread stays, and waits for it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		p, err := fork()
		if started <- (outcome{p, err}); err != nil {
			return
		}
		defer close(p.exited)
		for p.waitErr = unix.EINTR; errors.Is(p.waitErr, unix.EINTR); {
			_, p.waitErr = unix.Wait4(p.PID, &p.status, 0, nil)
		}
	}()
	return started
}

func fork() (*Process, error) {
	link, theirLink, err := handshake.Pair()
	if err != nil {
		return nil, err
	}
	defer theirLink.Close()
	files := append([]uintptr{theirLink.Fd()}, slices.Repeat([]uintptr{uintptr(unix.Stderr)}, reservedFDs-1)...)
	child, err := vfork.Start(stage.Self, stage.Args(builderStage), &vfork.Attr{Files: files, Namespaces: namespaces, Capabilities: setupCapabilities})
	if err != nil {
		link.Close()
		return nil, Refused("to create the namespaces", err)
	}
	return &Process{Process: child, link: link, exited: make(chan struct{})}, nil
}

// Kill ends everything in the sandbox.
func (p *Process) Kill() {
	_ = unix.PidfdSendSignal(p.PIDFD, unix.SIGKILL, nil, 0) // it may have ended already
}

// Wait returns when the process has ended. Any number of goroutines may call it.
func (p *Process) Wait() (unix.WaitStatus, error) {
	<-p.exited
	return p.status, p.waitErr
}

// Discard ends a builder that has not become a server, and waits for it.
func (p *Process) Discard() {
	p.Kill()
	<-p.exited
	p.link.Close()
	unix.Close(p.PIDFD)
}
