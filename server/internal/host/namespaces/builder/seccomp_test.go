package builder

import (
	"encoding/binary"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/seccomp"
)

// The kinds of sandbox whose filters differ.
const (
	plain = iota
	writableMount
	rootsWritableMount
	nested
	kinds
)

var orders = [kinds]order{
	plain:              {},
	writableMount:      {Plan: Plan{Mounts: []Mount{{Writable: true}}}},
	rootsWritableMount: {Plan: Plan{Mounts: []Mount{{Writable: true}}, Shifted: true}},
	nested:             {Plan: Plan{Nested: true}},
}

// outcomes has a call's error in each kind of sandbox, or 0 where the call is allowed.
type outcomes [kinds]unix.Errno

func always(errno unix.Errno) (all outcomes) {
	for kind := range all {
		all[kind] = errno
	}
	return all
}

func withWritableMount(errno unix.Errno) outcomes {
	return outcomes{writableMount: errno, rootsWritableMount: errno}
}

var (
	forbidden   = always(unix.EPERM)
	namespacing = outcomes{plain: unix.EPERM, writableMount: unix.EPERM, rootsWritableMount: unix.EPERM}
)

type args [4]uintptr

type probe struct {
	name string
	call uint32
	args args
	want outcomes
}

var probes = append([]probe{
	{"getppid", unix.SYS_GETPPID, args{}, outcomes{}},
	{"the newest reviewed call", newestReviewedCall, args{}, outcomes{}},
	{"a newer call", newestReviewedCall + 1, args{}, always(unix.ENOSYS)},

	{"open_by_handle_at", unix.SYS_OPEN_BY_HANDLE_AT, args{}, forbidden},
	{"keyctl", unix.SYS_KEYCTL, args{}, outcomes{unix.EPERM, unix.EPERM, unix.EPERM, nested: unix.ENOSYS}},
	{"add_key", unix.SYS_ADD_KEY, args{}, forbidden},
	{"request_key", unix.SYS_REQUEST_KEY, args{}, forbidden},
	{"bpf", unix.SYS_BPF, args{}, forbidden},
	{"perf_event_open", unix.SYS_PERF_EVENT_OPEN, args{}, forbidden},
	{"userfaultfd", unix.SYS_USERFAULTFD, args{}, forbidden},
	{"fanotify_init", unix.SYS_FANOTIFY_INIT, args{}, forbidden},
	{"syslog", unix.SYS_SYSLOG, args{}, forbidden},
	{"acct", unix.SYS_ACCT, args{}, forbidden},
	{"quotactl", unix.SYS_QUOTACTL, args{}, forbidden},
	{"quotactl_fd", unix.SYS_QUOTACTL_FD, args{}, forbidden},
	{"swapon", unix.SYS_SWAPON, args{}, forbidden},
	{"swapoff", unix.SYS_SWAPOFF, args{}, forbidden},
	{"reboot", unix.SYS_REBOOT, args{}, forbidden},
	{"kexec_load", unix.SYS_KEXEC_LOAD, args{}, forbidden},
	{"init_module", unix.SYS_INIT_MODULE, args{}, forbidden},
	{"finit_module", unix.SYS_FINIT_MODULE, args{}, forbidden},
	{"delete_module", unix.SYS_DELETE_MODULE, args{}, forbidden},
	{"vhangup", unix.SYS_VHANGUP, args{}, forbidden},

	{"clone3", unix.SYS_CLONE3, args{}, always(unix.ENOSYS)},
	{"io_uring_setup", unix.SYS_IO_URING_SETUP, args{}, always(unix.ENOSYS)},
	{"io_uring_enter", unix.SYS_IO_URING_ENTER, args{}, always(unix.ENOSYS)},
	{"io_uring_register", unix.SYS_IO_URING_REGISTER, args{}, always(unix.ENOSYS)},

	{"a Unix socket", unix.SYS_SOCKET, args{unix.AF_UNIX}, outcomes{}},
	{"an IPv4 socket", unix.SYS_SOCKET, args{unix.AF_INET}, outcomes{}},
	{"an IPv6 socket", unix.SYS_SOCKET, args{unix.AF_INET6}, outcomes{}},
	{"a netlink socket", unix.SYS_SOCKET, args{unix.AF_NETLINK}, outcomes{}},
	{"a vsock socket", unix.SYS_SOCKET, args{unix.AF_VSOCK}, always(unix.EAFNOSUPPORT)},
	{"a packet socket", unix.SYS_SOCKET, args{unix.AF_PACKET}, always(unix.EAFNOSUPPORT)},
	{"a Unix socket pair", unix.SYS_SOCKETPAIR, args{unix.AF_UNIX}, outcomes{}},
	{"a TIPC socket pair", unix.SYS_SOCKETPAIR, args{unix.AF_TIPC}, always(unix.EAFNOSUPPORT)},

	{"mount", unix.SYS_MOUNT, args{}, namespacing},
	{"umount2", unix.SYS_UMOUNT2, args{}, namespacing},
	{"pivot_root", unix.SYS_PIVOT_ROOT, args{}, namespacing},
	{"open_tree", unix.SYS_OPEN_TREE, args{}, namespacing},
	{"move_mount", unix.SYS_MOVE_MOUNT, args{}, namespacing},
	{"fsopen", unix.SYS_FSOPEN, args{}, namespacing},
	{"fsconfig", unix.SYS_FSCONFIG, args{}, namespacing},
	{"fsmount", unix.SYS_FSMOUNT, args{}, namespacing},
	{"fspick", unix.SYS_FSPICK, args{}, namespacing},
	{"mount_setattr", unix.SYS_MOUNT_SETATTR, args{}, namespacing},
	{"setns", unix.SYS_SETNS, args{}, namespacing},
	{"enter a user namespace", unix.SYS_SETNS, args{1: unix.CLONE_NEWUSER}, outcomes{}},
	{"enter that and a mount namespace", unix.SYS_SETNS, args{1: unix.CLONE_NEWUSER | unix.CLONE_NEWNS}, namespacing},
	{"fork", unix.SYS_CLONE, args{uintptr(unix.SIGCHLD)}, outcomes{}},
	{"clone a user namespace", unix.SYS_CLONE, args{unix.CLONE_NEWUSER}, outcomes{}},
	{"clone a mount namespace", unix.SYS_CLONE, args{unix.CLONE_NEWUSER | unix.CLONE_NEWNS}, namespacing},
	{"clone a PID namespace", unix.SYS_CLONE, args{unix.CLONE_NEWPID}, namespacing},
	{"clone a network namespace", unix.SYS_CLONE, args{unix.CLONE_NEWNET}, namespacing},
	{"clone an IPC namespace", unix.SYS_CLONE, args{unix.CLONE_NEWIPC}, namespacing},
	{"clone a UTS namespace", unix.SYS_CLONE, args{unix.CLONE_NEWUTS}, namespacing},
	{"clone a cgroup namespace", unix.SYS_CLONE, args{unix.CLONE_NEWCGROUP}, namespacing},
	{"unshare a user namespace", unix.SYS_UNSHARE, args{unix.CLONE_NEWUSER}, outcomes{}},
	{"unshare a mount namespace", unix.SYS_UNSHARE, args{unix.CLONE_NEWNS}, namespacing},
	{"unshare a time namespace", unix.SYS_UNSHARE, args{unix.CLONE_NEWTIME}, namespacing},

	{"fchmod 755", unix.SYS_FCHMOD, args{1: 0o755}, outcomes{}},
	{"fchmod u+s", unix.SYS_FCHMOD, args{1: 0o4755}, withWritableMount(unix.EPERM)},
	{"fchmodat +t", unix.SYS_FCHMODAT, args{2: 0o1777}, outcomes{}},
	{"fchmodat g+s", unix.SYS_FCHMODAT, args{2: 0o2755}, withWritableMount(unix.EPERM)},
	{"fchmodat2 u+s", unix.SYS_FCHMODAT2, args{2: 0o4755}, withWritableMount(unix.EPERM)},
	{"mknodat u+s", unix.SYS_MKNODAT, args{2: unix.S_IFREG | 0o4755}, withWritableMount(unix.EPERM)},
	{"openat to create", unix.SYS_OPENAT, args{2: unix.O_CREAT, 3: 0o644}, outcomes{}},
	{"openat to create u+s", unix.SYS_OPENAT, args{2: unix.O_CREAT, 3: 0o4755}, withWritableMount(unix.EPERM)},
	{"openat a nameless u+s file", unix.SYS_OPENAT, args{2: unix.O_TMPFILE, 3: 0o4755}, withWritableMount(unix.EPERM)},
	{"openat with a stray mode", unix.SYS_OPENAT, args{2: unix.O_DIRECTORY, 3: 0o4755}, outcomes{}},
	{"openat2", unix.SYS_OPENAT2, args{}, withWritableMount(unix.ENOSYS)},
	{"setxattr", unix.SYS_SETXATTR, args{}, outcomes{rootsWritableMount: unix.EOPNOTSUPP}},
	{"lsetxattr", unix.SYS_LSETXATTR, args{}, outcomes{rootsWritableMount: unix.EOPNOTSUPP}},
	{"fsetxattr", unix.SYS_FSETXATTR, args{}, outcomes{rootsWritableMount: unix.EOPNOTSUPP}},
}, oldCallProbes...)

// passed is the error of a call that the sandbox's filter has let through. A second filter
// beneath it gives this to every probe, so none reaches the kernel, and the kernel's own
// EPERM cannot be taken for the filter's.
const passed = unix.EHWPOISON

// makeCalls makes every probe's call under a filter, on a thread that then ends.
func makeCalls(t *testing.T, filter seccomp.Filter) []unix.Errno {
	backstop := seccomp.Rule{Then: seccomp.Fail(passed)}
	for _, p := range probes {
		backstop.Calls = append(backstop.Calls, p.call)
	}
	results := make(chan []unix.Errno)
	go func() {
		defer close(results)
		runtime.LockOSThread() // never unlocked, so Go discards the thread
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			t.Error(err)
			return
		}
		// Of two filters that both give an error, the later one's counts.
		for _, f := range []seccomp.Filter{{Rules: []seccomp.Rule{backstop}}, filter} {
			if err := f.Install(); err != nil {
				t.Error(err)
				return
			}
		}
		var errnos []unix.Errno
		for _, p := range probes {
			_, _, errno := unix.RawSyscall6(uintptr(p.call), p.args[0], p.args[1], p.args[2], p.args[3], 0, 0)
			errnos = append(errnos, errno)
		}
		results <- errnos
	}()
	return <-results
}

func TestEveryRuleByMakingTheCall(t *testing.T) {
	for kind, o := range orders {
		for i, got := range makeCalls(t, o.filter()) {
			if got == passed {
				got = 0
			}
			if want := probes[i].want[kind]; got != want {
				t.Errorf("%s in a sandbox of kind %d: got %d (%[3]v), want %d (%[4]v)", probes[i].name, kind, got, want)
			}
		}
	}
}

func TestEveryFilteredCallHasAProbe(t *testing.T) {
	for _, o := range orders {
		for _, rule := range o.filter().Rules {
			for _, call := range rule.Calls {
				if !slices.ContainsFunc(probes, func(p probe) bool { return p.call == call && p.want != outcomes{} }) {
					t.Errorf("system call %d has a rule and no probe", call)
				}
			}
		}
	}
}

// Go cannot make a 32-bit call, so this one runs the program in an interpreter.
func TestOtherArchitecturesAreRefused(t *testing.T) {
	program, err := orders[plain].filter().Program()
	if err != nil {
		t.Fatal(err)
	}
	var instructions []bpf.Instruction
	for _, step := range program {
		instructions = append(instructions, bpf.RawInstruction{Op: step.Code, Jt: step.Jt, Jf: step.Jf, K: step.K}.Disassemble())
	}
	vm, err := bpf.NewVM(instructions)
	if err != nil {
		t.Fatal(err)
	}
	for _, arch := range []uint32{unix.AUDIT_ARCH_I386, unix.AUDIT_ARCH_ARM} {
		data := make([]byte, 64)
		binary.BigEndian.PutUint32(data[4:], arch) // the interpreter reads words as a network sends them
		if got, err := vm.Run(data); err != nil || seccomp.Action(got) != seccomp.Fail(unix.ENOSYS) {
			t.Errorf("architecture %#x: %#x, %v", arch, got, err)
		}
	}
}
