//go:build amd64 || arm64

package vfork

import (
	"errors"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/vfork/internal/kernel"
)

func start(path string, argv []string, attr *Attr) (Process, error) {
	// The child reports a failure over a pipe, and not through the memory that it borrows, because
	// emulators such as QEMU's give it a copy. A successful exec closes the pipe.
	outcome, report, err := pipeAbove(max(len(attr.Files), standardFiles))
	if err != nil {
		return Process{}, err
	}
	defer unix.Close(outcome)
	s, err := newScript(path, argv, attr, report)
	if err != nil {
		unix.Close(report)
		return Process{}, err
	}
	pid := kernel.Run(&s.program)
	unix.Close(report)
	runtime.KeepAlive(attr)
	if pid < 0 {
		return Process{}, unix.Errno(-pid)
	}
	failure, failed := readFailure(outcome)
	if !failed {
		return Process{PID: pid, PIDFD: int(s.pidfd)}, nil
	}
	if s.pidfd >= 0 {
		unix.Close(int(s.pidfd))
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(pid, nil, 0, nil)
	}
	if purpose := s.purposes[int(failure.Index)]; purpose != "" {
		return Process{}, errors.New(purpose + ": " + unix.Errno(failure.Errno).Error())
	}
	return Process{}, unix.Errno(failure.Errno)
}

// pipeAbove returns a pipe whose write end is not among the first count descriptors, which the
// child replaces.
func pipeAbove(count int) (read, write int, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return 0, 0, err
	}
	if ends[1] >= count {
		return ends[0], ends[1], nil
	}
	defer unix.Close(ends[1])
	if write, err = unix.FcntlInt(uintptr(ends[1]), unix.F_DUPFD_CLOEXEC, count); err != nil {
		unix.Close(ends[0])
	}
	return ends[0], write, err
}

func readFailure(outcome int) (failure kernel.Failure, failed bool) {
	for {
		n, err := unix.Read(outcome, unsafe.Slice((*byte)(unsafe.Pointer(&failure)), unsafe.Sizeof(failure)))
		if !errors.Is(err, unix.EINTR) {
			return failure, n > 0
		}
	}
}
