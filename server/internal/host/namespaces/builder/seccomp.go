package builder

import (
	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/seccomp"
)

// newestReviewedCall is the newest system call that these rules take into account.
const newestReviewedCall = unix.SYS_MSEAL

var denied = seccomp.Fail(unix.EPERM)

// kernelRules keep the workload from the parts of the kernel that ordinary programs do not
// need, and that namespaces divide badly or not at all.
var kernelRules = []seccomp.Rule{
	{Then: denied, Calls: []uint32{
		unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_BPF,
		unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_FANOTIFY_INIT, unix.SYS_SYSLOG, unix.SYS_ACCT,
		unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD, unix.SYS_SWAPON, unix.SYS_SWAPOFF, unix.SYS_REBOOT, unix.SYS_KEXEC_LOAD,
		unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE, unix.SYS_VHANGUP,
	}},
	// These take their arguments through memory, where a filter cannot see them. Programs fall
	// back to older calls when told that they do not exist.
	{Then: seccomp.Fail(unix.ENOSYS), Calls: []uint32{
		unix.SYS_CLONE3, unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER,
	}},
	// Other families, such as vsock, are not held by a network namespace.
	{
		Then: seccomp.Fail(unix.EAFNOSUPPORT), Calls: []uint32{unix.SYS_SOCKET},
		When: []seccomp.Condition{seccomp.IsNoneOf(0, unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK)},
	},
	{
		Then: seccomp.Fail(unix.EAFNOSUPPORT), Calls: []uint32{unix.SYS_SOCKETPAIR},
		When: []seccomp.Condition{seccomp.IsNoneOf(0, unix.AF_UNIX)},
	},
}

// otherNamespaces leaves out the user namespace, which is how a command becomes root.
const otherNamespaces = namespaces&^unix.CLONE_NEWUSER | unix.CLONE_NEWCGROUP

// namespaceRules keep the workload from mounting, and from making or entering namespaces.
var namespaceRules = []seccomp.Rule{
	{Then: denied, Calls: []uint32{
		unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT, unix.SYS_FSOPEN,
		unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK, unix.SYS_MOUNT_SETATTR,
	}},
	// The only user namespaces that can be entered are those made inside, as a command's way to root.
	{Then: denied, Calls: []uint32{unix.SYS_SETNS}, When: []seccomp.Condition{seccomp.IsNoneOf(1, unix.CLONE_NEWUSER)}},
	// clone cannot make a time namespace: there that bit is part of a signal number.
	{Then: denied, Calls: []uint32{unix.SYS_CLONE}, When: []seccomp.Condition{seccomp.HasAnyBit(0, otherNamespaces)}},
	{Then: denied, Calls: []uint32{unix.SYS_UNSHARE}, When: []seccomp.Condition{seccomp.HasAnyBit(0, otherNamespaces|unix.CLONE_NEWTIME)}},
}

// noKeyringsRule is for container runtimes, which go on without keyrings only if they seem absent.
var noKeyringsRule = seccomp.Rule{Then: seccomp.Fail(unix.ENOSYS), Calls: []uint32{unix.SYS_KEYCTL}}

// setIDRules keep a sandbox with a writable mount from leaving a set-id file on the host.
// A filter cannot see paths, so they hold for every file.
func setIDRules() []seccomp.Rule {
	setID := func(modeArg uint32) seccomp.Condition { return seccomp.HasAnyBit(modeArg, unix.S_ISUID|unix.S_ISGID) }
	// The mode of open counts only if a file is made. Otherwise callers leave anything there.
	creates := func(flagsArg uint32) seccomp.Condition {
		return seccomp.HasAnyBit(flagsArg, unix.O_CREAT|unix.O_TMPFILE&^unix.O_DIRECTORY)
	}
	return []seccomp.Rule{
		{Then: seccomp.Fail(unix.ENOSYS), Calls: []uint32{unix.SYS_OPENAT2}}, // its mode is in memory
		{Then: denied, Calls: append([]uint32{unix.SYS_FCHMOD}, seccomp.OldModeCalls...), When: []seccomp.Condition{setID(1)}},
		{Then: denied, Calls: []uint32{unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2, unix.SYS_MKNODAT}, When: []seccomp.Condition{setID(2)}},
		{Then: denied, Calls: seccomp.OldOpenCalls, When: []seccomp.Condition{creates(1), setID(2)}},
		{Then: denied, Calls: []uint32{unix.SYS_OPENAT}, When: []seccomp.Condition{creates(2), setID(3)}},
	}
}

// fileCapabilityRule is for a sandbox that root created, whose files in a writable mount may
// be root's on the host. It must not give one of them capabilities.
var fileCapabilityRule = seccomp.Rule{
	Then: seccomp.Fail(unix.EOPNOTSUPP), Calls: []uint32{unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR},
}

func (o *order) filter() seccomp.Filter {
	filter := seccomp.Filter{NewestCall: newestReviewedCall}
	if o.Nested {
		filter.Rules = append(filter.Rules, noKeyringsRule)
	} else {
		filter.Rules = append(filter.Rules, namespaceRules...)
	}
	filter.Rules = append(filter.Rules, kernelRules...)
	if o.writesToHost() {
		filter.Rules = append(filter.Rules, setIDRules()...)
		if o.Shifted {
			filter.Rules = append(filter.Rules, fileCapabilityRule)
		}
	}
	return filter
}
