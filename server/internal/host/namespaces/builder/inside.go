package builder

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/handshake"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

const builderStage = "__abx-confine"

func init() {
	stage.Enter(builderStage, func([]string) error {
		// This copy of the link closes when the server is executed, which tells the supervisor.
		fd, err := unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		link := os.NewFile(uintptr(fd), "link")
		err = becomeSandbox(link)
		_ = handshake.SendReport(link, handshake.Report{Failure: asFailure(err)}) // or the supervisor has gone
		return err
	})
}

func asFailure(err error) *handshake.Failure {
	failure := &handshake.Failure{Text: err.Error()}
	if inner, ok := errors.AsType[*handshake.Failure](err); ok {
		failure.Cause = inner.Cause
	} else if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		failure.Cause = handshake.DiskFull
	}
	return failure
}

// becomeSandbox returns only if it fails.
func becomeSandbox(link *os.File) error {
	o, descriptors, err := handshake.ReceivePlan[order](link)
	if err != nil {
		return fmt.Errorf("read the plan: %w", err)
	}
	if err := o.adopt(descriptors); err != nil {
		return err
	}
	unix.Umask(0o022)
	// Where AppArmor restricts user namespaces, this is the first call to fail.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return Refused("to mount in a user namespace", err)
	}
	root, err := gather(o)
	if err != nil {
		return err
	}
	if err := o.takeIdentity(); err != nil {
		return err
	}
	// The sandbox must die with the supervisor. A change of ids clears this setting, so it is
	// made only now. If the supervisor has died already, the report below fails.
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	proc, err := root.enter()
	if err != nil {
		return err
	}
	report := handshake.Report{Files: map[handshake.File]int{handshake.ProcFile: proc}}
	if root.isWhole {
		report.Files[handshake.WholeRootFile] = root.changes
	} else {
		report.Files[handshake.ChangesFile] = root.changes
	}
	if err := setUpNetwork(o.Hostname, &report); err != nil {
		return err
	}
	if err := o.enterCgroups(); err != nil {
		return err
	}
	if err := handshake.SendReport(link, report); err != nil {
		return err
	}
	if err := closeHostFiles(o.Inherited); err != nil {
		return err
	}
	if err := o.restrict(); err != nil {
		return err
	}
	err = syscall.Exec(layout.ServerPath, append([]string{layout.ServerName}, o.Args...), o.Env)
	if errors.Is(err, unix.EACCES) {
		return fmt.Errorf("run %s, which must be executable by all (chmod 755): %w", o.Binary, err)
	}
	return fmt.Errorf("run %s in the sandbox: %w", o.Binary, err)
}

// adopt sorts out the descriptors that have come with the plan.
func (o *order) adopt(descriptors []int) error {
	if want := o.Inherited + o.ServerCgroups + len(o.Trees); len(descriptors) != want {
		return fmt.Errorf("%d of the supervisor's %d descriptors arrived", len(descriptors), want)
	}
	for i, fd := range descriptors[:o.Inherited] {
		if err := unix.Dup3(fd, 1+i, 0); err != nil {
			return os.NewSyscallError("dup3", err)
		}
	}
	rest := descriptors[o.Inherited:]
	o.serverCgroups, o.trees = slices.Clip(rest[:o.ServerCgroups]), map[string]int{}
	for i, target := range o.Trees {
		o.trees[target] = rest[o.ServerCgroups+i]
	}
	return nil
}

// takeIdentity changes from the creator's ids, which were needed to reach the host's paths,
// to the server's: root in a sandbox with real accounts, and otherwise the one id. Raw calls
// change only this thread, which is the one that survives exec. The kernel drops capabilities
// only on a change from uid 0, so they stay.
func (o *order) takeIdentity() error {
	uid, gid := uintptr(o.Account.UID), uintptr(o.Account.GID)
	if o.HasAccounts {
		uid, gid = 0, 0
	} else if !o.Shifted {
		return nil
	}
	for _, call := range [][4]uintptr{{unix.SYS_SETGROUPS}, {unix.SYS_SETRESGID, gid, gid, gid}, {unix.SYS_SETRESUID, uid, uid, uid}} {
		if _, _, errno := unix.RawSyscall(call[0], call[1], call[2], call[3]); errno != 0 {
			return fmt.Errorf("take the sandbox's ids: %w", errno)
		}
	}
	return nil
}

func closeHostFiles(inherited int) error {
	null, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		err = unix.Dup3(null, 0, 0)
	}
	if err == nil {
		err = unix.CloseRange(uint(1+inherited), ^uint(0), unix.CLOSE_RANGE_CLOEXEC)
	}
	return os.NewSyscallError("close the host's files", err)
}
