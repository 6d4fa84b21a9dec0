package builder

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/host/landlock"
)

// serverCapabilities are those of the server in a sandbox with real accounts. They count only
// in its user namespace. All but the last two are root's, and are Docker's default set without
// raw sockets and device files. The server gives up those two before it starts any command.
var serverCapabilities = []uintptr{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL, unix.CAP_SETGID, unix.CAP_SETUID,
	unix.CAP_SETPCAP, unix.CAP_SETFCAP, unix.CAP_NET_BIND_SERVICE, unix.CAP_SYS_CHROOT, unix.CAP_AUDIT_WRITE,
	unix.CAP_SYS_PTRACE, unix.CAP_SYS_ADMIN,
}

// restrict gives up the privileges that set-up needed, for this thread and all that it executes.
func (o *order) restrict() error {
	var kept []uintptr
	if o.HasAccounts {
		kept = serverCapabilities // and set-id programs work, so no_new_privs stays off
	} else if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	// Without no_new_privs these two need CAP_SYS_ADMIN, so they come before the capabilities go.
	if err := enterLandlock(o.Nested); err != nil {
		return Refused(landlock.Needs, err)
	}
	if err := o.filter().Install(); err != nil {
		return Refused("the seccomp filter", err)
	}
	if err := dropCapabilities(kept); err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	return nil
}

// dropCapabilities drops all the others for good, by taking them out of the bounding set.
func dropCapabilities(kept []uintptr) error {
	var sets [2]unix.CapUserData // none is inheritable, which also empties the ambient set
	for capability := uintptr(0); ; capability++ {
		if slices.Contains(kept, capability) {
			sets[capability/32].Permitted |= 1 << (capability % 32)
			sets[capability/32].Effective |= 1 << (capability % 32)
			continue
		}
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) { // past the last one
			break
		}
		if err != nil {
			return err
		}
	}
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
}

// enterLandlock is a second fence behind the namespaces. It allows files only beneath
// the new root, so a descriptor that led to the host would open nothing there. It also
// forbids mounting and, on newer kernels, signals and abstract sockets that lead out.
//
// A sandbox that may nest has to mount, so it gets only that last part.
func enterLandlock(nested bool) error {
	rules, err := landlock.New(!nested)
	if err != nil {
		return err
	}
	if err := rules.Allow("/", landlock.AllRights&^(unix.LANDLOCK_ACCESS_FS_MAKE_CHAR|unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK)); err != nil {
		return err
	}
	return rules.Enter()
}
