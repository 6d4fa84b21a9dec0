package confine

import (
	"errors"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// deniedCalls reach parts of the kernel that ordinary programs do not need and that
// namespaces divide badly or not at all.
var deniedCalls = []uint32{
	unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT, unix.SYS_FSOPEN,
	unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK, unix.SYS_MOUNT_SETATTR, unix.SYS_SETNS,
	unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_BPF,
	unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_FANOTIFY_INIT, unix.SYS_SYSLOG, unix.SYS_ACCT,
	unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD, unix.SYS_SWAPON, unix.SYS_SWAPOFF, unix.SYS_REBOOT, unix.SYS_KEXEC_LOAD,
	unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE, unix.SYS_VHANGUP,
}

// absentCalls take their arguments through memory, where a filter cannot see them.
// Programs fall back to older calls when told that these do not exist.
var absentCalls = []uint32{unix.SYS_CLONE3, unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER}

// lastReviewedCall is the newest call that these lists take into account.
const lastReviewedCall = unix.SYS_MSEAL

// A user namespace alone is allowed: it is how a command becomes root.
const deniedNamespaces = namespaces&^unix.CLONE_NEWUSER | unix.CLONE_NEWTIME

// callArg names one argument of a system call.
type callArg struct{ call, arg uint32 }

// sandboxFilter builds the sandbox's seccomp program. A sandbox that writes to the host
// must not leave a set-id file there, nor, when its files are root's, one with capabilities.
func sandboxFilter(writesToHost, asHostRoot bool) []unix.SockFilter {
	program := slices.Concat(
		[]unix.SockFilter{
			load(offsetArch), jump(unix.BPF_JEQ, auditArch, 1, 0), fail(unix.ENOSYS),
			load(offsetCall), jump(unix.BPF_JGT, lastReviewedCall, 0, 1), fail(unix.ENOSYS),
		},
		failCalls(unix.EPERM, deniedCalls...),
		failCalls(unix.ENOSYS, absentCalls...),
		failIfSet(callArg{unix.SYS_CLONE, 0}, deniedNamespaces&^unix.CLONE_NEWTIME), // there that bit is part of a signal number
		failIfSet(callArg{unix.SYS_UNSHARE, 0}, deniedNamespaces),
		// Other families, such as vsock, are not held by a network namespace.
		allowOnly(callArg{unix.SYS_SOCKET, 0}, unix.EAFNOSUPPORT, unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK),
		allowOnly(callArg{unix.SYS_SOCKETPAIR, 0}, unix.EAFNOSUPPORT, unix.AF_UNIX),
	)
	if writesToHost {
		const setID = unix.S_ISUID | unix.S_ISGID
		program = append(program, failCalls(unix.ENOSYS, unix.SYS_OPENAT2)...)
		for _, mode := range append([]callArg{{unix.SYS_FCHMOD, 1}, {unix.SYS_FCHMODAT, 2}, {unix.SYS_FCHMODAT2, 2}, {unix.SYS_MKNODAT, 2}}, legacyModeArgs...) {
			program = append(program, failIfSet(mode, setID)...)
		}
		for _, flags := range append([]callArg{{unix.SYS_OPENAT, 2}}, legacyOpenFlags...) {
			program = append(program, failIfCreatesWith(flags, setID)...)
		}
		if asHostRoot {
			program = append(program, failCalls(unix.EOPNOTSUPP, unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR)...)
		}
	}
	return append(program, allow)
}

// rootFilter makes chown succeed and do nothing. With one id there is nobody to give a
// file to, yet tar and dpkg try when they are root and stop if that fails.
func rootFilter() []unix.SockFilter {
	return slices.Concat(
		[]unix.SockFilter{load(offsetCall)},
		failCalls(0, append([]uint32{unix.SYS_FCHOWN, unix.SYS_FCHOWNAT}, legacyChownCalls...)...),
		[]unix.SockFilter{allow})
}

func installFilter(program []unix.SockFilter) error {
	if auditArch == 0 {
		return errors.New("local sandboxes run on amd64 and arm64 only")
	}
	header := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&header))); errno != 0 {
		return errno
	}
	return nil
}

// Offsets in struct seccomp_data. An argument's is that of its low half.
const (
	offsetCall = 0
	offsetArch = 4
	offsetArgs = 16
)

var allow = unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}

func fail(errno unix.Errno) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)}
}

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

// jump skips ifTrue or ifFalse instructions.
func jump(test uint16, value uint32, ifTrue, ifFalse int) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_K | test, K: value, Jt: uint8(ifTrue), Jf: uint8(ifFalse)}
}

// The rules below expect the call's number to be loaded, and leave it so for other calls.

func failCalls(errno unix.Errno, calls ...uint32) []unix.SockFilter {
	rule := make([]unix.SockFilter, 0, len(calls)+1)
	for i, call := range calls {
		rule = append(rule, jump(unix.BPF_JEQ, call, len(calls)-1-i, 0))
	}
	rule[len(calls)-1].Jf = 1
	return append(rule, fail(errno))
}

func failIfSet(at callArg, bits uint32) []unix.SockFilter {
	return []unix.SockFilter{
		jump(unix.BPF_JEQ, at.call, 0, 4),
		load(offsetArgs + 8*at.arg), jump(unix.BPF_JSET, bits, 0, 1), fail(unix.EPERM), allow,
	}
}

// failIfCreatesWith looks at the mode, which follows the flags, only when a file is made:
// otherwise callers leave anything in that register.
func failIfCreatesWith(flags callArg, modeBits uint32) []unix.SockFilter {
	return []unix.SockFilter{
		jump(unix.BPF_JEQ, flags.call, 0, 6),
		load(offsetArgs + 8*flags.arg), jump(unix.BPF_JSET, unix.O_CREAT|unix.O_TMPFILE&^unix.O_DIRECTORY, 0, 3),
		load(offsetArgs + 8*(flags.arg+1)), jump(unix.BPF_JSET, modeBits, 0, 1), fail(unix.EPERM), allow,
	}
}

func allowOnly(at callArg, errno unix.Errno, values ...uint32) []unix.SockFilter {
	rule := []unix.SockFilter{jump(unix.BPF_JEQ, at.call, 0, len(values)+3), load(offsetArgs + 8*at.arg)}
	for i, value := range values {
		rule = append(rule, jump(unix.BPF_JEQ, value, len(values)-i, 0))
	}
	return append(rule, fail(errno), allow)
}
