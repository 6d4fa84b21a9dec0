package microvm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/host/landlock"
	"github.com/agent-sandbox-go/abx/server/internal/seccomp"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

// confineStage becomes QEMU, after giving up all that QEMU does not need. A guest that takes
// QEMU over then has the system's programs to read, and one directory to write.
const confineStage = "__abx-qemu"

// confinement is the stage's first argument. QEMU's own follow it.
type confinement struct {
	uid, gid, parent int
	usesKVM          bool
	// maxFileBytes bounds each file that QEMU writes.
	maxFileBytes uint64
}

func (c confinement) String() string {
	return fmt.Sprint(c.uid, c.gid, c.parent, c.usesKVM, c.maxFileBytes)
}

func init() {
	stage.Enter(confineStage, func(args []string) error {
		if len(args) < 2 {
			return errors.New("no program was given")
		}
		var c confinement
		if _, err := fmt.Sscan(args[0], &c.uid, &c.gid, &c.parent, &c.usesKVM, &c.maxFileBytes); err != nil {
			return err
		}
		if err := c.enter(args[1]); err != nil {
			return fmt.Errorf("confine QEMU: %w", err)
		}
		return syscall.Exec(args[1], args[1:], []string{"TMPDIR=."})
	})
}

// enter confines this thread, which is the one that survives exec.
func (c confinement) enter(program string) error {
	rules, err := c.fileRules(program)
	if err != nil {
		return err
	}
	if err := errors.Join(c.leaveRoot(), unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0)); err != nil {
		return err
	}
	if os.Getppid() != c.parent {
		return errors.New("its supervisor has gone")
	}
	err = errors.Join(
		unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: c.maxFileBytes, Max: c.maxFileBytes}),
		unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}),
		// With huge pages an idle machine would hold several times the memory that it has touched.
		unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
	)
	if err != nil {
		return err
	}
	if err := rules.Enter(); err != nil {
		return err
	}
	return filter().Install()
}

func (c confinement) leaveRoot() error {
	if os.Geteuid() != 0 {
		return nil
	}
	var groups []int
	var device unix.Stat_t
	if c.usesKVM && unix.Stat("/dev/kvm", &device) == nil && device.Gid != 0 {
		groups = append(groups, int(device.Gid))
	}
	return errors.Join(syscall.Setgroups(groups), syscall.Setgid(c.gid), syscall.Setuid(c.uid))
}

func (c confinement) fileRules(program string) (*landlock.Ruleset, error) {
	rules, err := landlock.New(true)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", landlock.Needs, err)
	}
	const read, write = unix.LANDLOCK_ACCESS_FS_READ_FILE, unix.LANDLOCK_ACCESS_FS_WRITE_FILE
	const run = read | unix.LANDLOCK_ACCESS_FS_READ_DIR | unix.LANDLOCK_ACCESS_FS_EXECUTE
	rights := map[string]uint64{
		".":         read | write | unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_REMOVE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE,
		"/dev/null": read | write, "/dev/urandom": read, "/etc/ld.so.cache": read,
		"/usr": run, "/lib": run, "/lib64": run, "/nix/store": run,
	}
	if c.usesKVM {
		rights["/dev/kvm"] = read | write
	}
	// A QEMU that is installed elsewhere has its libraries and its firmware beside its directory.
	if program, err = filepath.EvalSymlinks(program); err != nil {
		return nil, err
	}
	prefix := filepath.Dir(filepath.Dir(program))
	rights[program], rights[filepath.Join(prefix, "lib")], rights[filepath.Join(prefix, "share", "qemu")] = read|unix.LANDLOCK_ACCESS_FS_EXECUTE, run, run
	for path, allowed := range rights {
		if err := rules.Allow(path, allowed); err != nil && !errors.Is(err, unix.ENOENT) {
			return nil, fmt.Errorf("allow %s: %w", path, err)
		}
	}
	return rules, nil
}

// filter refuses what Landlock and QEMU's own filter leave open.
func filter() seccomp.Filter {
	refuse, self := seccomp.Fail(unix.EPERM), uint32(os.Getpid())
	return seccomp.Filter{NewestCall: unix.SYS_SET_MEMPOLICY_HOME_NODE, Rules: []seccomp.Rule{
		// The memory file is shared with other sandboxes, so QEMU may only read it. Yet QEMU opens it
		// for writing too. A call with its very flags is made to return 0, and standard input is the
		// file, open for reading, which is all that a private mapping needs. QEMU opens one other file
		// in that way, only to try a lock and close it, so closing 0 does nothing.
		{Calls: []uint32{unix.SYS_OPENAT}, When: []seccomp.Condition{seccomp.Is(2, unix.O_RDWR)}, Then: seccomp.Fail(0)},
		{Calls: []uint32{unix.SYS_CLOSE}, When: []seccomp.Condition{seccomp.Is(0, 0)}, Then: seccomp.Fail(0)},
		// It has the sockets that it needs, so it has no network and cannot reach any service of the host.
		{Calls: []uint32{unix.SYS_SOCKET, unix.SYS_CONNECT, unix.SYS_BIND, unix.SYS_IO_URING_SETUP}, Then: refuse},
		{Calls: []uint32{unix.SYS_SOCKETPAIR}, When: []seccomp.Condition{seccomp.HasAnyBit(1, unix.SOCK_DGRAM)}, Then: refuse},
		// It runs with its user's id, and must not touch that user's other processes and files.
		{Calls: []uint32{unix.SYS_KILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO},
			When: []seccomp.Condition{seccomp.IsNoneOf(0, self)}, Then: refuse},
		{Calls: []uint32{unix.SYS_PRLIMIT64}, When: []seccomp.Condition{seccomp.IsNoneOf(0, 0)}, Then: refuse},
		{Calls: []uint32{unix.SYS_PRCTL}, When: []seccomp.Condition{seccomp.Is(0, unix.PR_SET_PDEATHSIG)}, Then: refuse},
		{Calls: append([]uint32{
			unix.SYS_TKILL, unix.SYS_PIDFD_OPEN, unix.SYS_PTRACE, unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV,
			unix.SYS_FCHMOD, unix.SYS_FCHMODAT, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT, unix.SYS_UTIMENSAT, unix.SYS_TRUNCATE,
			unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_FREMOVEXATTR,
			unix.SYS_SHMGET, unix.SYS_SHMAT, unix.SYS_SHMCTL, unix.SYS_MSGGET, unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL,
			unix.SYS_SEMGET, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL, unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY,
			unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_UNSHARE, unix.SYS_SETNS, unix.SYS_MOUNT,
		}, oldCalls...), Then: refuse},
	}}
}
