// Package spawn starts the commands of a local sandbox: under its limits, and as root if asked.
package spawn

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/memory"
	"github.com/agent-sandbox-go/abx/server/internal/oomcount"
)

// Sandbox is the local sandbox that this server runs in.
type Sandbox struct {
	cgroups   []*os.File
	oomEvents *os.File
	// commandsGroup is nil unless the sandbox has its own kernel.
	commandsGroup *os.File
	// forker is nil unless the sandbox has real accounts.
	forker boundedThread
	// root is used in its place, for the commands that ask for root.
	root rootNamespace
}

// IsLocal reports whether this server is in a local sandbox. Unlike [Local], it leaves all as it
// is for a program that is executed next, and it works only before that has been called.
func IsLocal() bool { return os.Getenv(layout.ConfinementEnv) != "" }

// Local returns the sandbox around this server, or nil if it is not a local one. The server
// calls it before it starts any child, since the first call takes the sandbox's variable and
// descriptors out of what children inherit.
var Local = sync.OnceValue(func() *Sandbox {
	confinement, err := layout.ParseConfinement(os.Getenv(layout.ConfinementEnv))
	if err != nil {
		return nil
	}
	_ = os.Unsetenv(layout.ConfinementEnv) // it cannot fail on Linux
	s := &Sandbox{}
	for i := range confinement.Cgroups {
		s.cgroups = append(s.cgroups, adopt(layout.FirstCgroupFD+i))
	}
	if confinement.CountsOOM {
		s.oomEvents = adopt(layout.FirstCgroupFD + confinement.Cgroups)
	}
	return s
})

func adopt(fd int) *os.File {
	unix.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "cgroup")
}

// Memory returns what the server may allow itself.
func (s *Sandbox) Memory() memory.Plan {
	if s.oomEvents == nil { // The sandbox has no memory limit.
		return memory.Shared()
	}
	return memory.Within(layout.ServerMemory)
}

// UseAccounts makes [Sandbox.Spawn] start each command as a real account.
func (s *Sandbox) UseAccounts() (err error) {
	s.forker, err = newBoundedThread(BoundThisThread)
	return err
}

// UseOwnKernel takes the place of [Sandbox.UseAccounts] in a virtual machine, whose root keeps
// every capability. The kernel puts each command into its cgroup as it is forked.
func (s *Sandbox) UseOwnKernel() (err error) {
	if s.commandsGroup, err = os.Open(layout.CommandsCgroup); err != nil {
		return err
	}
	if s.oomEvents, err = os.Open(layout.CommandsCgroup + "/memory.events"); err != nil {
		return err
	}
	s.forker, err = newBoundedThread(func() error { return nil })
	return err
}

// ForbidNewPrivileges keeps all later commands from gaining anything through a set-id program.
// It must follow [Sandbox.UseAccounts].
func (s *Sandbox) ForbidNewPrivileges() (err error) {
	s.forker.run(func() { err = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) })
	return os.NewSyscallError("prctl", err)
}

// Spawn starts a command. The server itself stays outside the command's limits, and so
// survives a workload that reaches them.
func (s *Sandbox) Spawn(child *process.Child) (pid int, err error) {
	// With one id, root is that same id, seen through another user namespace.
	asRoot := child.Account.Foreign() && s.forker == nil
	if asRoot && child.Account.UID != 0 {
		return 0, contract.ErrFeatureNotSupported.Errorf("this sandbox has no accounts but its own user and root, so it cannot run a command as %s", child.Account.Name).
			Suggest("Create it with --accounts (Spec.Accounts) for real, separate accounts, or with --user to name its one user.")
	}
	child.Attr.CgroupEntrances, child.Attr.Cgroup = s.cgroups, s.commandsGroup
	if asRoot {
		if err := s.root.prepare(child); err != nil {
			return 0, err
		}
	}
	before := oomcount.Read(s.oomEvents)
	child.OutOfMemory = func() bool { return oomcount.Read(s.oomEvents) > before }
	if s.forker == nil {
		return child.Fork()
	}
	s.forker.run(func() { pid, err = child.Fork() })
	return pid, err
}
