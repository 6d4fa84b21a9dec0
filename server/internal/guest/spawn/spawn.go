// Package spawn starts the commands of a local sandbox: under its limits, and as root if asked.
package spawn

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/guest/commandstage"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/memory"
	"github.com/agent-sandbox-go/abx/server/internal/oomcount"
)

// Sandbox is the local sandbox that this server runs in.
type Sandbox struct {
	cgroups   []*os.File
	oomEvents *os.File
}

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

// Spawn starts a command. The server itself stays outside the command's limits, and so
// survives a workload that reaches them.
func (s *Sandbox) Spawn(child *process.Child) (pid int, err error) {
	asRoot := child.Account.Foreign()
	if asRoot && child.Account.UID != 0 {
		return 0, contract.ErrFeatureNotSupported.Errorf("a local sandbox cannot run a command as %s", child.Account.Name).
			Suggest("Use the sandbox's own user or root. To name that user, create the sandbox with Spec.User.")
	}
	if asRoot || len(s.cgroups) > 0 {
		// Report here what exec would have, since the stage can only print it.
		if err := unix.Access(child.Path, unix.X_OK); err != nil {
			return 0, err
		}
		child.Path, child.Argv = commandstage.Wrap(child.Path, child.Argv, child.Attr, asRoot, s.cgroups)
	}
	before := oomcount.Read(s.oomEvents)
	child.OutOfMemory = func() bool { return oomcount.Read(s.oomEvents) > before }
	return child.Fork()
}
