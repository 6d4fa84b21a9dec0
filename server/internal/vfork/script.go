//go:build amd64 || arm64

package vfork

import (
	"math"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/vfork/internal/kernel"
)

// script is the list of system calls that one child makes.
type script struct {
	program kernel.Program
	calls   []kernel.Call
	// purposes say what a call is for, by its index, where its errno alone would mislead.
	purposes map[int]string
	// pointees keeps on the heap, and alive, all that the calls point to.
	pointees []unsafe.Pointer
	pidfd    int32
}

// address returns a pointer as a call's argument.
func address[T any](s *script, pointee *T) uintptr {
	s.pointees = append(s.pointees, unsafe.Pointer(pointee))
	return uintptr(unsafe.Pointer(pointee))
}

func (s *script) call(number uintptr, args ...uintptr) {
	call := kernel.Call{Number: number}
	copy(call.Args[:], args)
	s.calls = append(s.calls, call)
}

// try adds a call whose failure does not matter.
func (s *script) try(number uintptr, args ...uintptr) {
	s.call(number, args...)
	s.calls[len(s.calls)-1].MayFail = 1
}

func (s *script) callTo(purpose string, number uintptr, args ...uintptr) {
	s.purposes[len(s.calls)] = purpose
	s.call(number, args...)
}

const (
	lastSignal  = 64
	sigsetBytes = 8
	// standardFiles are the descriptors that do not close on exec by themselves.
	standardFiles = 3
	// usualCalls is room for the calls of an ordinary command.
	usualCalls = lastSignal + 16
)

func newScript(path string, argv []string, attr *Attr, report int) (*script, error) {
	s := &script{calls: make([]kernel.Call, 0, usualCalls), purposes: map[int]string{}, pidfd: -1}
	s.clone(attr)
	s.call(unix.SYS_SETSID)
	s.confine(attr)
	if attr.Credential != nil {
		s.takeIDs(attr.Credential)
	}
	if attr.Capabilities != nil {
		s.keepCapabilities(attr.Capabilities)
	}
	if attr.Dir != "" {
		dir, err := syscall.BytePtrFromString(attr.Dir)
		if err != nil {
			return nil, err
		}
		s.call(unix.SYS_CHDIR, address(s, dir))
	}
	s.arrangeFiles(attr.Files, uintptr(report))
	if attr.Namespaces != 0 || attr.UserNamespace != nil {
		s.closeOthers(uintptr(len(attr.Files)), uintptr(report))
	}
	if attr.RoomForFiles > 0 {
		s.try(unix.SYS_FCNTL, uintptr(report), unix.F_DUPFD_CLOEXEC, uintptr(attr.RoomForFiles-1))
	}
	if attr.OwnsTerminal {
		s.call(unix.SYS_IOCTL, 0, unix.TIOCSCTTY, 1)
	}
	s.setLimits(attr.FileLocks)
	s.resetSignals()
	if err := s.exec(path, argv, attr.Env); err != nil {
		return nil, err
	}
	s.program.Calls, s.program.Report, s.program.AllSignals = &s.calls[0], uintptr(report), ^uint64(0)
	return s, nil
}

// cloneArgs is the kernel's struct clone_args.
type cloneArgs struct {
	flags, pidfd, _, _, exitSignal, _, _, _, _, _, cgroup uintptr
}

func (s *script) clone(attr *Attr) {
	flags, pidfd := attr.Namespaces|unix.CLONE_VM|unix.CLONE_VFORK|unix.CLONE_PIDFD, address(s, &s.pidfd)
	if attr.Cgroup == nil {
		s.program.Clone = kernel.Call{Number: unix.SYS_CLONE, Args: [6]uintptr{flags | uintptr(unix.SIGCHLD), 0, pidfd}}
		return
	}
	args := &cloneArgs{flags: flags | unix.CLONE_INTO_CGROUP, pidfd: pidfd, exitSignal: uintptr(unix.SIGCHLD), cgroup: attr.Cgroup.Fd()}
	s.program.Clone = kernel.Call{Number: unix.SYS_CLONE3, Args: [6]uintptr{address(s, args), unsafe.Sizeof(*args)}}
}

func (s *script) confine(attr *Attr) {
	for _, entrance := range attr.CgroupEntrances {
		s.callTo("come under the sandbox's limits", unix.SYS_WRITE, entrance.Fd(), address(s, new(byte('0'))), 1)
	}
	if attr.UserNamespace != nil {
		s.callTo("enter a user namespace", unix.SYS_SETNS, attr.UserNamespace.Fd(), unix.CLONE_NEWUSER)
	}
	if attr.Filter != nil {
		header := &unix.SockFprog{Len: uint16(len(attr.Filter)), Filter: &attr.Filter[0]}
		s.callTo("install a seccomp filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, address(s, header))
	}
}

func (s *script) takeIDs(ids *syscall.Credential) {
	s.call(unix.SYS_SETGROUPS, uintptr(len(ids.Groups)), address(s, unsafe.SliceData(ids.Groups)))
	s.call(unix.SYS_SETGID, uintptr(ids.Gid))
	s.call(unix.SYS_SETUID, uintptr(ids.Uid))
}

// keepCapabilities makes them ambient, which only those can be that are also inheritable.
func (s *script) keepCapabilities(kept []uintptr) {
	sets := new([2]unix.CapUserData)
	for _, capability := range kept {
		set := &sets[capability/32]
		set.Permitted |= 1 << (capability % 32)
		set.Effective, set.Inheritable = set.Permitted, set.Permitted
	}
	s.call(unix.SYS_CAPSET, address(s, &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}), address(s, sets))
	for _, capability := range kept {
		s.call(unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, capability)
	}
}

// arrangeFiles gives each file the number of its place in the list.
func (s *script) arrangeFiles(files []uintptr, report uintptr) {
	sources := slices.Clone(files)
	spare := slices.Max(append([]uintptr{report}, files...)) + 1
	// A file with a lower number than its place would be overwritten before its turn.
	for place, fd := range sources {
		if fd < uintptr(place) {
			s.call(unix.SYS_DUP3, fd, spare, unix.O_CLOEXEC)
			sources[place] = spare
			spare++
		}
	}
	for place, fd := range sources {
		if fd == uintptr(place) {
			s.call(unix.SYS_FCNTL, fd, unix.F_SETFD, 0) // keeps it open across the exec
		} else {
			s.call(unix.SYS_DUP3, fd, uintptr(place))
		}
	}
	for place := len(files); place < standardFiles; place++ {
		s.try(unix.SYS_CLOSE, uintptr(place))
	}
}

// closeOthers does not leave that to the exec. That closes descriptors a moment after the child has
// got memory of its own, from when on the owner of its user namespace may open them through /proc.
func (s *script) closeOthers(first, report uintptr) {
	const purpose = "close the parent's descriptors"
	if first < report {
		s.callTo(purpose, unix.SYS_CLOSE_RANGE, first, report-1)
	}
	s.callTo(purpose, unix.SYS_CLOSE_RANGE, report+1, math.MaxUint32)
}

func (s *script) setLimits(fileLocks uint64) {
	var own unix.Rlimit
	if fileLocks != 0 && unix.Getrlimit(unix.RLIMIT_LOCKS, &own) == nil {
		s.try(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_LOCKS, address(s, &unix.Rlimit{Cur: fileLocks, Max: own.Max}))
	}
	// Go raises its own limit on open files to one below the hard limit. Programs that use select
	// need the low one back, unless someone has chosen another since.
	original := unix.Rlimit{Cur: kernel.FileLimit[0], Max: kernel.FileLimit[1]}
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &own) == nil && own == (unix.Rlimit{Cur: original.Max - 1, Max: original.Max}) {
		s.try(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, address(s, &original))
	}
}

// resetSignals unblocks signals only when Go's handlers are gone. One of those would run on the parent's memory.
func (s *script) resetSignals() {
	defaultAction := address(s, new([4]uint64))
	for signal := uintptr(1); signal <= lastSignal; signal++ {
		s.try(unix.SYS_RT_SIGACTION, signal, defaultAction, 0, sigsetBytes) // SIGKILL and SIGSTOP refuse
	}
	s.call(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, address(s, &s.program.Mask), 0, sigsetBytes)
}

func (s *script) exec(path string, argv, env []string) error {
	program, err := syscall.BytePtrFromString(path)
	if err != nil {
		return err
	}
	arguments, err := syscall.SlicePtrFromStrings(argv)
	if err != nil {
		return err
	}
	variables, err := syscall.SlicePtrFromStrings(env)
	if err != nil {
		return err
	}
	s.call(unix.SYS_EXECVE, address(s, program), address(s, &arguments[0]), address(s, &variables[0]))
	return nil
}
