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
	PID   int
	pidfd *os.File
	link  *os.File
}

// namespaces are those that the builder starts in. It makes the cgroup namespace itself.
const namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS

// reservedFDs is how many descriptors a builder starts with. They keep its Go runtime off the
// numbers that the server is to inherit.
const reservedFDs = layout.FirstCgroupFD + 8

// roomForFiles is more than a builder holds, which is a descriptor for each mount.
const roomForFiles = 512

// setupCapabilities hold only in the new user namespace, and only until the server starts.
var setupCapabilities = append([]uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_MKNOD}, serverCapabilities...)

// SupervisorStage is control.SuperviseArg, whose package this one must not wait for.
const SupervisorStage = "__abx-supervise"

// A supervisor starts its builder before it knows what is to be built. The kernel then makes the
// namespaces, and the builder's runtime starts, while the supervisor's packages are initialised.
func init() {
	if len(os.Args) > 1 && os.Args[1] == SupervisorStage {
		ahead.started = start()
		runtime.Gosched() // the supervisor has only one processor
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

// start forks from whichever thread is free. The sandbox dies with that thread, which Go ends only if
// a goroutine exits while it is locked to it. None may do so in a supervisor.
func start() <-chan outcome {
	started := make(chan outcome, 1)
	go func() {
		p, err := fork()
		started <- outcome{p, err}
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
	child, err := vfork.Start(stage.Self, stage.Args(builderStage), &vfork.Attr{
		Files: files, RoomForFiles: roomForFiles, Namespaces: namespaces, Capabilities: setupCapabilities,
	})
	if err != nil {
		link.Close()
		return nil, Refused("to create the namespaces", err)
	}
	_ = unix.SetNonblock(child.PIDFD, true) // so that waiting takes no thread; it cannot fail on an open descriptor
	return &Process{PID: child.PID, pidfd: os.NewFile(uintptr(child.PIDFD), "pidfd"), link: link}, nil
}

// Kill ends everything in the sandbox, unless that has ended already.
func (p *Process) Kill() {
	if raw, err := p.pidfd.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), unix.SIGKILL, nil, 0) })
	}
}

// Wait reaps the process once it has ended. It is called only once.
func (p *Process) Wait() (status unix.WaitStatus, err error) {
	defer p.pidfd.Close()
	raw, err := p.pidfd.SyscallConn()
	if err != nil {
		return 0, err
	}
	pollErr := raw.Read(func(uintptr) bool {
		var reaped int
		reaped, err = unix.Wait4(p.PID, &status, unix.WNOHANG, nil)
		return reaped != 0
	})
	return status, errors.Join(pollErr, err)
}

// Discard ends a builder that has not become a server, and waits for it.
func (p *Process) Discard() {
	p.Kill()
	_, _ = p.Wait()
	p.link.Close()
}
