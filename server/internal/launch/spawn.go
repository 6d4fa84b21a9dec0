package launch

import (
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/confine"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

// Spawn starts a command of a local sandbox: under its limits, and as root if asked.
func Spawn(child *process.Child) (pid int, err error) {
	asRoot := child.Account.Foreign()
	if asRoot && child.Account.UID != 0 {
		return 0, contract.ErrFeatureNotSupported.Errorf("a local sandbox cannot run a command as %s", child.Account.Name).
			Suggest("Use the sandbox's own user or root. To name that user, create the sandbox with Spec.User.")
	}
	if child.Path, child.Argv, err = confine.Prepare(child.Path, child.Argv, child.Attr, asRoot); err != nil {
		return 0, err
	}
	before := confine.OOMKills()
	child.OutOfMemory = func() bool { return confine.OOMKills() > before }
	return child.Fork()
}
