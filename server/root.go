package server

import (
	"cmp"
	"log/slog"
	"maps"
	"os"
	"path"
	"slices"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/server/internal/app"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/guest/container"
	"github.com/agent-sandbox-go/abx/server/internal/guest/furnish"
	"github.com/agent-sandbox-go/abx/server/internal/guest/spawn"
	"github.com/agent-sandbox-go/abx/server/internal/guest/sudo"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

// This file gives the commands of a sandbox their way to root, or closes it.

// ownsMachine reports whether the server is the first process of a sandbox that a provider has
// made. Any other server is a guest on someone's machine, and adds nothing to it.
func (s *Server) ownsMachine() bool {
	return s.launch != nil && (spawn.Local() != nil || container.Injected())
}

func (s *Server) hasOneID() bool { return spawn.Local() != nil && !s.launch.GetAccounts() }

// furnishImage puts sudo on the commands' PATH, and makes login shells keep that PATH.
func (s *Server) furnishImage(config *app.Config) {
	binary := control.InjectedServer
	if spawn.Local() != nil {
		binary = layout.ServerPath
	}
	env := map[string]string{}
	maps.Copy(env, config.ExtraEnv)
	env["PATH"] = cmp.Or(env["PATH"], os.Getenv("PATH"))
	for _, name := range []string{"sudo", "su", "runuser"} {
		if name != "sudo" && !s.hasOneID() {
			furnish.Unlink(name) // the real ones work here
			continue
		}
		furnish.Link(name, binary)
		env["PATH"] = furnish.PreferOwn(name, env["PATH"], path.Dir(binary))
	}
	if furnish.KeepPathAtLogin() {
		env[furnish.LoginPathEnv] = env["PATH"]
	}
	config.ExtraEnv = env
}

// closeWaysToRoot keeps set-id programs from working if the policy forbids root. Only a local
// sandbox with accounts has any that do. It must come before the first command.
func (s *Server) closeWaysToRoot(config *app.Config) error {
	if config.Policy == nil || spawn.Local() == nil || s.hasOneID() {
		return nil
	}
	compiled, err := policy.Compile(config.Policy, config.PolicyOptions)
	if err != nil || !compiled.ForbidsRoot {
		return err
	}
	furnish.RevokeRealSudo()
	return spawn.Local().ForbidNewPrivileges()
}

// sudoer returns the account that may use sudo.
func (s *Server) sudoer(assembled *app.App) *account.Account {
	owner := cmp.Or(assembled.Account, account.Own())
	// A local sandbox whose commands run as root has its ordinary account all the same.
	if owner.UID == 0 && s.allowsRealSudo(assembled) {
		if ordinary, err := account.Lookup("user"); err == nil {
			return ordinary
		}
	}
	return owner
}

func (s *Server) allowsRealSudo(assembled *app.App) bool {
	return spawn.Local() != nil && !s.hasOneID() && !assembled.Gate.Policy().ForbidsRoot
}

// grantRealSudo lets the sandbox's variables through a set-id sudo, if one can work here.
func (s *Server) grantRealSudo(assembled *app.App) {
	if s.allowsRealSudo(assembled) {
		furnish.GrantRealSudo(s.sudoer(assembled).UID, slices.Collect(maps.Keys(assembled.Processes.Env().All())))
	}
}

// offerSudo starts the broker that sudo talks to.
func (s *Server) offerSudo(assembled *app.App) (stop func()) {
	broker := &sudo.Broker{
		Processes: assembled.Processes, Owner: s.sudoer(assembled),
		HasOneID: s.hasOneID(), ForbidsRoot: assembled.Gate.Policy().ForbidsRoot,
	}
	s.grantRealSudo(assembled)
	stop, err := broker.Listen()
	if err != nil {
		slog.Warn("sudo will not work", "cause", err)
		return func() {}
	}
	return stop
}
